# Your own policy, as a Python class with two methods
name: own-policy
replications: 10

environment: {T: 2000, K: 5, d: 5, margins: norm, reward: {kind: linear, noise: 0.5}}

policies:
  explore_then_commit: {python: "own-policy.py:ExploreThenCommit", params: {explore: 200}}
  linucb: linucb
