# Contexts that are correlated in time, and that shift half-way
name: shift
replications: 10

environment:
  T: 3000
  K: 4
  d: 4
  margins: norm
  serial: 0.9
  shift: {kind: switch, at: 0.5, size: 2}
  reward: {kind: gp, lengthscale: 2, noise: 0.2}

policies: [auto, gp_ucb, linucb, context_free]
