"""The papers' experiments, from the built-in sweeps: aae-RS's Table 2 and Figure 2, and RB-JTF's.

python -m benchmarks.papers
"""

import raytrain
from benchmarks.accuracy import table
from benchmarks.common import CACHE, REAL, prepared, real
from raytrain.evaluation.finalists import finalists
from raytrain.io.manifest import StoredFolder


def experiment(config, data):
    out = CACHE / "sweeps" / f"{config}-{data.name}"
    if not out.exists():
        raytrain.tune(config, data, out)
    found = finalists(StoredFolder.open(out, "sweep"))
    variants, labels = (
        list(dict.fromkeys(getattr(f, name) for f in found)) for name in ("variant", "label")
    )
    marks = {"better": " +", "worse": " -", "within noise": ""}
    cells = {
        (
            f.label,
            f.variant,
        ): f"{f.rmse.value:.4f}{marks[f.against_first.verdict] if f.against_first else ''}"
        for f in found
    }
    lines = [
        [label, *(cells.get((label, variant), "diverged") for variant in variants)]
        for label in labels
    ]
    table(
        f"{config} on {data.name}; + and - mark what is better or worse than the first row",
        ["Model", *variants],
        lines,
    )


if __name__ == "__main__":
    for name in ("instruments", "films"):
        for config in ("aae_rs_ablation", "aae_rs_comparison"):
            experiment(config, prepared(name, REAL / "bench" / f"{name}.parquet"))
    for config in ("rb_jtf_cold_start", "rb_jtf_mitigation"):
        experiment(config, real("films-other", "cold", "films-action"))
