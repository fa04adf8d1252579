# Clicks that arrive late, and models that update in batches
name: clicks
replications: 10

environment: {T: 20000, K: 8, d: 6, margins: norm, reward: {kind: logistic, offset: -3, scale: 1}}

protocol: {batch: 50, delay: {kind: geometric, mean: 100}}

policies:
  logistic_thompson: {model: logistic, rule: thompson}
  logistic_squarecb: {model: logistic, rule: {kind: squarecb, gamma: 30}}
  lints: lints
  context_free: context_free
