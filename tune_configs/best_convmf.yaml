# The recommended search for convmf.
models: [convmf]
search: optuna
trials: 30
scheduler: asha
space:
  rank: {low: 2, high: 16, log: true, whole: true}
  tie: {low: 0.3, high: 50, log: true}
  network_penalty: {low: 0.01, high: 10, log: true}
