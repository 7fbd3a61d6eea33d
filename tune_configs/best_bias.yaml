# The recommended search for bias.
models: [bias]
search: optuna
trials: 30
scheduler: asha
space:
  user_penalty: {low: 0.5, high: 100, log: true}
  item_penalty: {low: 0.5, high: 100, log: true}
