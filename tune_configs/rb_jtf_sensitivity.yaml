# RB-JTF's four main settings, one at a time. The values are ours: the thesis's abstract gives none.
models:
  - rb-jtf
  - {model: rb-jtf, preset: paper}
search: one-at-a-time
space:
  rank: [1, 2, 4, 8, 16]
  domain_weight: [0.1, 0.3, 1, 3]
  pull: [0, 1, 10, 100, 1000]
  penalty: [1, 2, 5, 15, 40]
