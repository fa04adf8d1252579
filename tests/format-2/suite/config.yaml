name: suite
seed: 1
replications: 4
environments:
  a:
    kind: copula
    T: 4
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
  b:
    kind: copula
    T: 4
    serial: 0.0
    shift: null
    drift: null
    K: 3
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
  random: {kind: random, initial_pulls: 0}
  tuned:
    transform: {kind: none}
    initial_pulls: 0
    carry: none
    model: {kind: linear, features: per_arm, intercept: true, window: null, discount: 1.0, ridge: 1.0, mean: zero,
      variance: 1.0}
    rule: {kind: ucb, alpha: 0.1, frozen: ucb}
    grid:
      rule.alpha: [0.1, 1]
sweep: {}
trace: false
plots:
  size: null
  log_x: false
  log_y: false
  hide: []
  names: {}
