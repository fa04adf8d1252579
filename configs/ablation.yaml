# Does a copula transform help? The paper's protocol, under six transforms
# `flow` needs the extra `neural`. Without it, take `flow` out of the sweep.
name: ablation
replications: 20

# `rosenblatt` stays false, so the contexts have dependence for a transform to remove.
environment: {T: 1000, K: 10, d: 15, rosenblatt: false}

protocol: {train: 0.8, learn: false}

policies:
  # The length scale and the nugget are learned, so that no transform wins or loses by its units.
  gp: {model: {kind: gp, kernel: rbf, lengthscale: learn, nugget: learn}, rule: greedy}

sweep:
  policies.gp.transform: [none, ranks, whiten, vine, mixture, flow]
