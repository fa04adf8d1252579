# Your own environment, as a Python class
name: own-world
replications: 10

environment:
  T: 3000
  K: 4
  d: 3
  world: {python: "own-world.py:Seasons", params: {period: 2000}, binary: true}

policies: [linucb, lin_full_post, beta_thompson, oracle]
