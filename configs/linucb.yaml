# LinUCB on linear rewards: pseudo-regret grows no faster than about the square root of T
name: linucb
replications: 20

environment:
  T: 50000
  K: 5
  d: 8
  margins: norm
  reward: {kind: linear, noise: 0.5}      # each arm's parameter has length 1

policies:
  linucb_ellipsoid:
    model: {kind: linear, intercept: false}
    rule: {kind: ucb, alpha: ellipsoid, delta: 0.05, noise: 0.5, norm_bound: 2.24}    # the length of all five: √5
  linucb: linucb
  lints: lints
  greedy: greedy
