# Section 4.4 of the aae-RS paper (Figures 4 and 5): each lambda over its five values, with the other four fixed.
models: [aae-rs]
preset: paper
search: one-at-a-time
space:
  lambda1: [0.0001, 0.001, 0.01, 0.1, 1]
  lambda2: [0.00001, 0.0001, 0.001, 0.01, 0.1]
  lambda3: [0.03, 0.3, 3, 30, 50]
  lambda4: [0.02, 0.2, 2, 20, 50]
  lambda5: [0.001, 0.01, 1, 10, 100]
prepare:
  train_share: 0.6  # Does not apply to DATA that is split by a column.
