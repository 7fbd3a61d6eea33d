# The recommended search for stack.
models: [stack]
search: optuna
trials: 30
scheduler: asha
space:
  penalty: {low: 200, high: 20000, log: true}
  neighbours: [24, 48, 96]
  waves: [0, 64, 256]
