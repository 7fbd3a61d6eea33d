# Conjugate gradient against block updates, on the plain objective, by number of iterations.
models:
  - {model: rb-jtf, label: conjugate gradient, settings: {solver: cg}}
  - {model: rb-jtf, label: block updates, settings: {solver: block}}
preset: paper
settings: {patience: null}
space:
  epochs: [3, 10, 30, 100, 300]
