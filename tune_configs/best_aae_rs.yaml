# The recommended search for aae-rs.
models: [aae-rs]
search: optuna
trials: 30
scheduler: asha
space:
  hidden: [12, 20, 32]
  learning_rate: {low: 0.003, high: 0.04, log: true}
  table_penalty: {low: 1, high: 100, log: true}
  layer_penalty: {low: 1, high: 100, log: true}
  lambda4: {low: 0.0001, high: 0.1, log: true}
