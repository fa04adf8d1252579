# The paper's simulation with a length scale learned for each arm and feature (slow)
name: sim-learned
replications: 2

environment: {T: 1000, K: 10, d: 15, rosenblatt: true}

protocol: {train: 0.8, learn: false}

policies:
  learned_greedy:
    model: {kind: gp, kernel: matern52, lengthscale: learn, per_feature: true, per_arm: true, nugget: 1e-8, mean: zero, variance: profile}
    rule: greedy
