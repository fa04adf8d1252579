# Heavy joint tails: a Student copula, a margin for each feature, and linear rewards
name: student
replications: 5

environment:
  kind: copula
  T: 2000
  K: 5
  d: 3
  dependence:
    kind: student           # `gaussian` takes the same matrix, and has no tail dependence
    df: 3
    matrix:
      - [1.0, 0.7, -0.3]
      - [0.7, 1.0, 0.0]
      - [-0.3, 0.0, 1.0]
  margins:                  # any scipy.stats distribution
    - norm
    - {kind: t, params: {df: 5}}
    - {kind: gamma, params: {a: 2, loc: -2}}
  reward: {kind: linear, noise: 0.5}

policies: [linucb, lints, greedy, random]
