# The paper's simulation: vine-transformed contexts, Beta rewards, frozen GPs
name: sim
seed: 1
replications: 20

environment:
  kind: copula
  T: 1000
  K: 10
  d: 15
  dependence: {kind: block, block_size: 5, rho_within: 0.6, rho_between: 0.2}
  rosenblatt: true          # contexts are the sample's transform under a vine fitted to it
  reward: {kind: beta, alpha: 2, beta: 5}

protocol:
  train: 0.8                # these rounds show every arm's reward
  learn: false

policies:
  epsilon_greedy:
    # laGP's d = 1 and g = 1e-6
    model: &paper_gp {kind: gp, kernel: rbf, lengthscale: 0.70710678, nugget: 1e-6, mean: zero, variance: profile}
    rule: {kind: epsilon_greedy, epsilon: 0.1}
  thompson: {model: *paper_gp, rule: thompson}
  ucb: {model: *paper_gp, rule: {kind: ucb, alpha: log}}     # the bonus is sqrt(2 log t) standard deviations
  random: random
