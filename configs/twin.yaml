# A twin of Boston's 506 houses: 20,000 new rounds, with late rewards
name: twin
replications: 5

environment:
  kind: twin
  data: boston              # or a file, with `target`, or with a log's `action` and `reward`
  drop: black               # a race-derived column
  T: 20000

protocol:
  delay: 100

policies: [linucb, lints, greedy, context_free, random]
