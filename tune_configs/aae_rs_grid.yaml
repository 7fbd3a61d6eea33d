# All 3,125 combinations of the values in section 4.4 of the aae-RS paper.
models: [aae-rs]
preset: paper
settings: {patience: 30}
search: grid
space:
  lambda1: [0.0001, 0.001, 0.01, 0.1, 1]
  lambda2: [0.00001, 0.0001, 0.001, 0.01, 0.1]
  lambda3: [0.03, 0.3, 3, 30, 50]
  lambda4: [0.02, 0.2, 2, 20, 50]
  lambda5: [0.001, 0.01, 1, 10, 100]
scheduler: {grace: 5, reduction: 3}
