# The recommended search for cmf.
models: [cmf]
search: optuna
trials: 30
scheduler: asha
space:
  rank: {low: 2, high: 16, log: true, whole: true}
  penalty: {low: 1, high: 30, log: true}
  bias_penalty: {low: 1, high: 30, log: true}
  bayesian: [true, false]
