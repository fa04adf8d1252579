# A prior learned from earlier tasks helps when they are alike, and is safe when they are not
name: tasks
replications: 10

environment:
  T: 6000
  K: 5
  d: 8
  margins: norm
  dependence: independent
  reward: {kind: linear, noise: 0.5}
  tasks: {count: 20}

policies:
  cold: lints
  pooled: {kind: lints, carry: all}
  learned: {kind: lints, carry: learned}

sweep:
  environment.tasks:
    - {spread: 0.1}
    - {spread: 0.6}
    - {spread: 1, common: 0}
