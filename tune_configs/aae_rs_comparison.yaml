# Figure 2 of the aae-RS paper. Every tuned model gets the same budget: three values of its main setting.
models:
  - {model: aae-rs, space: {table_penalty: [3, 10, 30]}}
  - {model: aae-rs, preset: paper, settings: {patience: 30}, space: {lambda5: [0.001, 0.01, 1]}}
  - {model: reda, space: {table_penalty: [0.3, 1, 3]}}
  - {model: mda-cf, space: {tie: [0.3, 3, 30]}}
  - {model: convmf, space: {tie: [1, 5, 20]}}
  - {model: hft, space: {corpus_weight: [0.001, 0.005, 0.025]}}
  - {model: mf, space: {rank: [4, 8, 16]}}
  - bias
prepare:
  train_share: [0.4, 0.6, 0.8]
seeds: [0, 1, 2]
keep: finalists
