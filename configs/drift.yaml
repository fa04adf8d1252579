# Forgetting wins after the rewards switch, and loses when they do not
name: drift
replications: 10

environment: {T: 4000, K: 5, d: 5, margins: norm, reward: {kind: linear, noise: 0.5}}

policies:
  linucb: linucb
  linucb_discount: {kind: linucb, model: {discount: 0.997}}
  gp_ucb: gp_ucb
  gp_ucb_window: {kind: gp_ucb, model: {window: 1000}}

sweep:
  environment.drift: [null, {kind: switch, at: 0.5}, gradual]
