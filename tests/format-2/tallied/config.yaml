name: tallied
seed: 1
replications: 251
environment:
  kind: copula
  T: 2
  serial: 0.0
  shift: null
  drift: null
  K: 2
  d: 2
  dependence: {kind: block, block_size: 5, rho_within: 0.6, rho_between: 0.2}
  margins:
  - kind: uniform
    params: {}
  rosenblatt: false
  reward:
    kind: linear
    noise: {kind: gaussian, sd: 0.1}
    features: per_arm
    intercept: false
    theta: null
    random_walk: 0.0
  items: null
  tasks: null
  world: null
protocol: {train: 0.0, learn: true, batch: 1, delay: 0}
policies:
  linucb:
    transform: {kind: none}
    initial_pulls: 0
    carry: none
    model: {kind: linear, features: per_arm, intercept: true, window: null, discount: 1.0, ridge: 1.0, mean: zero,
      variance: 1.0}
    rule: {kind: ucb, alpha: 1.0, frozen: ucb}
  random: {kind: random, initial_pulls: 0}
sweep: {}
trace: false
plots:
  size: null
  log_x: false
  log_y: false
  hide: []
  names: {}
