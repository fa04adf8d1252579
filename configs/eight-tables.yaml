# A suite of eight public tables, behind the README's figure for regret
# They are not bundled: docs/suites.md lists them. Say where they are with --set data_folder=FOLDER.
name: eight-tables
seed: 7
replications: 10

environments:
  adult: {kind: table, data: adult.csv.gz, target: income, T: 5000}
  covertype-sample: {kind: table, data: covertype-sample.csv.gz, target: Cover_Type, drop: [Id], T: 5000}
  letter: {kind: table, data: letter.csv, target: class, T: 5000}
  magic: {kind: table, data: magic.csv.gz, target: class, T: 5000}
  mushroom: {kind: table, data: mushroom.csv, target: class, T: 5000}
  pendigits: {kind: table, data: pendigits.csv, target: class, T: 5000}
  satimage: {kind: table, data: satimage.csv, target: class, T: 5000}
  shuttle: {kind: table, data: shuttle.csv.gz, target: class, T: 5000}

policies:
  auto: auto
  linucb: {kind: linucb, grid: {rule.alpha: [0.1, 0.3, 1]}}
  lints: lints
  greedy: greedy
  random: random
