# Sutton and Barto's figure 2.2: greedy and epsilon-greedy on the 10-armed testbed
name: sutton-barto
replications: 2000

environment: gaussian_testbed

policies:
  greedy: {model: average, rule: greedy}
  epsilon 0.01: {model: average, rule: {kind: epsilon_greedy, epsilon: 0.01}}
  epsilon 0.1: {model: average, rule: {kind: epsilon_greedy, epsilon: 0.1}}
