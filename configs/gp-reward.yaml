# Rewards drawn from a GP prior: the exact GP, the sparse GP and a forest
name: gp-reward
replications: 6

environment: {T: 3000, K: 4, d: 3, reward: {kind: gp, kernel: matern52, lengthscale: 0.5, noise: 0.3}}

policies:
  gp_ucb: gp_ucb
  sparse_ucb: {model: {kind: sparse_gp, inducing: 64}, rule: ucb}
  forest_ucb: {model: {kind: sklearn, estimator: ExtraTreesRegressor, params: {n_estimators: 10, min_samples_leaf: 3}}, rule: ucb}
  linucb: linucb
