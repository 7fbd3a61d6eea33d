# The recommended search for hft.
models: [hft]
search: optuna
trials: 30
scheduler: asha
space:
  rank: {low: 2, high: 16, log: true, whole: true}
  corpus_weight: {low: 0.0003, high: 0.1, log: true}
