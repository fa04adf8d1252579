# Your own reward function, with Beta noise
name: own-reward
replications: 10

environment:
  T: 2000
  K: 5
  d: 3
  reward:
    kind: python
    python: "own-reward.py:dose_response"
    params: {doses: [0.1, 0.3, 0.5, 0.7, 0.9], width: 0.2}
    noise: {kind: beta, concentration: 5}

policies: [auto, gp_ucb, linucb, context_free]
