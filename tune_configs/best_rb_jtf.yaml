# The recommended search for rb-jtf.
models: [rb-jtf]
search: optuna
trials: 30
scheduler: asha
space:
  rank: {low: 2, high: 16, log: true, whole: true}
  penalty: {low: 2, high: 20, log: true}
  aspect_weight: {low: 0.01, high: 1, log: true}
  domain_weight: {low: 0.3, high: 2, log: true}
  sentiment_weight: {low: 0, high: 1}
