# Table 2 of the aae-RS paper, for both presets.
models:
  - {model: aae-rs, label: aae-RS}
  - {model: aae-rs, label: without D, settings: {discriminator: false}}
  - {model: aae-rs, label: without noise, settings: {noise: 0}}
  - {model: aae-rs, label: paper, preset: paper, settings: {patience: 30}}
  - {model: aae-rs, label: paper without D, preset: paper, settings: {patience: 30, discriminator: false}}
  - {model: aae-rs, label: paper without noise, preset: paper, settings: {patience: 30, noise: 0}}
prepare:
  train_share: [0.4, 0.6, 0.8]
seeds: [0, 1, 2]
keep: finalists
