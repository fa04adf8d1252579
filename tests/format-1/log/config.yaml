name: log
seed: 1
replications: 1
environment:
  kind: log
  data: boston
  drop: []
  read:
    separator: null
    decimal: null
    encoding: null
    header: null
    sheet: null
    missing: []
    categories: []
  action: chas
  reward: medv
  propensity: null
  features: [rm, lstat]
  minimize: false
  costs: {}
  group: null
  folds: null
protocol: {train: 0.0, learn: true, batch: 1, delay: 0}
policies:
  linucb:
    transform: {kind: none}
    model: {kind: linear, features: per_arm, intercept: true, window: null, discount: 1.0, ridge: 1.0, mean: zero,
      variance: 1.0}
    rule: {kind: ucb, alpha: 1.0}
