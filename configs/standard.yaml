# A suite of the standard problems, which needs no data files
name: standard
replications: 20

environments: [gaussian_testbed, bernoulli_testbed, wheel, h1, h2, h3]

policies:
  auto: auto
  linucb: {kind: linucb, grid: {rule.alpha: [0.3, 1, 3]}}
  lints: lints
  lin_full_post: lin_full_post
  ucb1: ucb1
  random: random
  oracle: oracle
