# Off-policy estimators, compared on 50 logs of the wine table whose truth is known
name: estimators

environment:
  kind: logged
  problem: {kind: table, data: wine}
  logging: lints
  T: 1500

policies: [linucb, random]
