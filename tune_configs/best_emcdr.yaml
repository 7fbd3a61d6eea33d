# The recommended search for emcdr.
models: [emcdr]
search: optuna
trials: 30
scheduler: asha
space:
  rank: {low: 2, high: 16, log: true, whole: true}
  network_penalty: {low: 0.01, high: 10, log: true}
  hidden: [8, 16, 32]
