# The recommended search for mda-cf.
models: [mda-cf]
search: optuna
trials: 30
scheduler: asha
space:
  rank: {low: 2, high: 16, log: true, whole: true}
  tie: {low: 0.1, high: 100, log: true}
  corruption: {low: 0.1, high: 0.9}
