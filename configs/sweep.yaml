# A sweep over the correlation within blocks and over epsilon
name: sweep
replications: 10

# `rosenblatt` stays false: it would remove the very dependence that is swept.
environment: {T: 2000, K: 10, d: 15, dependence: {kind: block, rho_between: 0.2}, rosenblatt: false}

policies:
  epsilon_greedy: {model: linear, rule: epsilon_greedy}
  lints: lints

sweep:
  environment.dependence.rho_within: [0.3, 0.6, 0.9]
  policies.epsilon_greedy.rule.epsilon: [0.02, 0.05, 0.1, 0.2]
