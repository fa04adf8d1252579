# A vine written edge by edge, with a family and a rotation for each
name: vine-edges
replications: 5

environment:
  kind: copula
  T: 1000
  K: 4
  d: 4
  dependence:
    kind: vine
    edges:                  # features count from 1, and edges that are left out are independent
      - {pair: [1, 2], family: clayton, tau: 0.5}
      - {pair: [2, 3], family: gumbel, tau: -0.4, rotation: 90}
      - {pair: [2, 4], family: student, tau: 0.3, df: 4}
      - {pair: [1, 3], given: 2, family: frank, tau: 0.2}
      - {pair: [3, 4], given: 2, family: bb1, parameters: [0.4, 1.2]}
      - {pair: [1, 4], given: [2, 3], family: gaussian, tau: -0.1}
  reward: {kind: beta, noise: 0.1}

policies: [gp_ucb, gp_thompson, linucb, random]
