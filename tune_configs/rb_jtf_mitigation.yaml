# RB-JTF with and without its sparsity mitigation, for both presets.
models:
  - {model: rb-jtf, label: mitigated}
  - {model: rb-jtf, label: unmitigated, settings: {mitigation: 0}}
  - {model: rb-jtf, label: paper mitigated, preset: paper}
  - {model: rb-jtf, label: paper unmitigated, preset: paper, settings: {mitigation: 0}}
seeds: [0, 1, 2]
keep: finalists
