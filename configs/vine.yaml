# Contexts from a Clayton vine, whose features fall together more often than they rise together
name: vine
replications: 5

environment:
  kind: copula
  T: 2000
  K: 5
  d: 9
  dependence:
    kind: vine
    structure: r            # c, d or r
    family: clayton
    block_size: 3
    tau_within: 0.5
    tau_between: 0.15
  margins: norm
  reward: logistic

policies: [linucb, lints, greedy, random]
