# The comparison for cold-start users. Prepare DATA with --auxiliary, and --split cold or a column that hides users.
# Every tuned model gets the same budget: three values of its main setting.
models:
  - {model: rb-jtf, space: {rank: [3, 6, 12]}}
  - {model: rb-jtf, preset: paper, space: {penalty: [5, 15, 40]}}
  - {model: cmf, space: {rank: [4, 8, 16]}}
  - {model: emcdr, space: {rank: [2, 4, 8]}}
  - bias
seeds: [0, 1, 2]
keep: finalists
