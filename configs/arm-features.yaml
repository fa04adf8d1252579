# Many arms with features of their own: what one arm teaches carries over to the rest
name: arm-features
replications: 10

environment:
  T: 5000
  K: 50
  d: 5
  margins: norm
  reward: {kind: linear, features: interaction, arm_features: {random: 3}, noise: {kind: student, sd: 0.3, df: 4}}

policies:
  shared_ucb: {model: {kind: linear, features: interaction}, rule: ucb}
  shared_thompson: {model: {kind: linear, features: interaction, variance: pooled}, rule: thompson}
  linucb: linucb
