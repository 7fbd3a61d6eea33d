"""The estimate of memory that `train` checks, for dumps that are larger than any we have run.

python -m benchmarks.sizing
"""

from benchmarks.accuracy import table
from raytrain.models.registry import configure, model_class
from raytrain.training.memory import DataSize, MemoryEstimate

DUMPS = {  # Reviews, users and items, as their publishers give them.
    "Yelp": (7.0e6, 2.0e6, 0.15e6),
    "Amazon 2023 Books": (29.5e6, 10.3e6, 4.4e6),
    "All of Amazon 2023": (571e6, 55e6, 48e6),
}
WORDS, MENTIONS, FITTED = 45, 3, 0.8  # For each review, and the share that is not for testing.

if __name__ == "__main__":
    lines = []
    for dump, (reviews, users, items) in DUMPS.items():
        rows = reviews * FITTED
        size = DataSize(rows, users, items, words=rows * WORDS, mentions=rows * MENTIONS)
        for model in ("aae-rs", "rb-jtf"):
            footprint = model_class(model).footprint(configure(model, None, {}))
            need = MemoryEstimate.of_run(footprint, size)
            workers = [need.fewest_workers(gigabytes * 1e9) for gigabytes in (24, 80, 256)]
            gigabytes = [f"{need.replicated / 1e9:.1f}", f"{need.sharded / 1e9:.0f}"]
            lines.append([dump, model, *gigabytes, *(str(count or "no fit") for count in workers)])
    header = [
        "Dump",
        "Model",
        "GB on each worker",
        "GB shared out",
        "Workers of 24 GB",
        "of 80 GB",
        "of 256 GB",
    ]
    table("Estimated memory", header, lines)
