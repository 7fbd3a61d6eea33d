# The recommended search for reda.
models: [reda]
search: optuna
trials: 30
scheduler: asha
space:
  hidden: [8, 20, 40]
  learning_rate: {low: 0.003, high: 0.06, log: true}
  table_penalty: {low: 0.1, high: 10, log: true}
  lambda3: {low: 0.0001, high: 0.1, log: true}
