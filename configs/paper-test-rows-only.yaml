# The paper as written: GPs trained without the vine transform, then queried with it
name: paper-test-rows-only
seed: 1
replications: 20

environment: {kind: table, data: boston}     # the arms are the tertiles of medv

protocol: {train: 350, learn: false}

policies:
  epsilon_greedy:
    transform: &vine {kind: vine, margins: normal, test_rows_only: true}
    # laGP's d = 0.5 and g = 1e-6
    model: &paper_gp {kind: gp, kernel: rbf, lengthscale: 0.5, nugget: 1e-6, mean: zero, variance: profile}
    rule: {kind: epsilon_greedy, epsilon: 0.1}
  thompson: {transform: *vine, model: *paper_gp, rule: thompson}
  ucb: {transform: *vine, model: *paper_gp, rule: {kind: ucb, alpha: log}}
  random: random
