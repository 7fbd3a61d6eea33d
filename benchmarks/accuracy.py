"""Test RMSE of our models, their ablations and the peers, on the same rows.

    python -m benchmarks.accuracy

Each fit has one thread, and its time is CPU time. Results are kept in the cache; delete `accuracy`
there to redo them. Names of models as arguments give only those columns.
"""

import io
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd

import raytrain
from benchmarks import peers
from benchmarks.common import CACHE, REAL, prepared, real
from raytrain.evaluation import intervals

ONE_DOMAIN = ("instruments", "toys10", "toys", "films")
PAIRS = {"phones": "toys", "toys": "phones", "films-other": "films-action"}
UNTUNED = {
    "hotels": "aspects/hotels.parquet",
    "beauty": "dumps/All_Beauty_5.json.gz",
    "magazines": "dumps/Magazine_Subscriptions_5.json.gz",
}
# Each with its settings, of which the best on the test rows counts.
PEERS = {"cmfrec": (peers.cmfrec, peers.CMFREC_PENALTIES), "myFM": (peers.myfm, (4, 16))}
ABLATIONS = {
    "aae-rs": {
        "text": {"text": False},
        "review auto-encoder and D": {"lambda1": 0, "lambda4": 0},
        "discriminator": {"discriminator": False},
        "profile units": {"profile_units": 0},
    },
    "rb-jtf": {
        "factors": {"rank": 0},
        "aspects": {"aspect_weight": 0, "overall_share": 1},
        "pull": {"pull": 0},
        "mitigation": {"mitigation": 0},
        "calibration": {"calibrate": False},
        "learnt priors": {"bayesian": False},
    },
    "stack": {
        "text": {"text": False},
        "neighbours": {"neighbours": 0},
        "cmf": {"members": []},
        "aae-rs": {"blend": 0},
    },
}


def train_and_predict(model, data, _fitted, test, settings):
    """One of our models, which is called as a peer is."""
    with tempfile.TemporaryDirectory() as scratch:
        run = raytrain.train(model, data, f"{scratch}/run", settings=settings, cpus_per_worker=1)
        return raytrain.load(run).predict(test[["user", "item"]]).prediction.to_numpy()


def fit(name, data):
    """Return the errors on the test rows, and the seconds."""
    file = CACHE / "accuracy" / data.name / f"{name}.npz"
    if file.exists():
        return dict(np.load(file))
    if name in PEERS:
        method, options = PEERS[name]
    else:
        model, _, part = name.partition(" without ")
        method = partial(train_and_predict, model, data)
        options = [ABLATIONS[model][part] if part else {}]

    fitted, test = peers.rows_of(data)
    results = []
    for option in options:
        start = time.process_time()
        with redirect_stderr(io.StringIO()):
            errors = peers.errors_of(method(fitted, test, option), fitted, test)
        results.append({"errors": errors, "seconds": time.process_time() - start})
    best = min(results, key=lambda result: np.square(result["errors"]).mean())
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, **best)
    return best


class Row:
    """One data set. Its splits are pooled, with each user as one unit across them."""

    def __init__(self, label, splits, ours, *, ablated=(), with_peers=True):
        self.label = label
        self.splits = splits
        self.names = ["bias", *(PEERS if with_peers else ()), *ours]
        self.ablations = [
            f"{model} without {part}" for model in ablated for part in ABLATIONS[model]
        ]
        self.authors = pd.factorize(pd.concat([peers.rows_of(data)[1].user for data in splits]))[0]

    def errors(self, name):
        return np.concatenate([fit(name, data)["errors"] for data in self.splits])

    def figure(self, name):
        fits = [fit(name, data) for data in self.splits]
        rmse = np.mean([np.sqrt(np.square(found["errors"]).mean()) for found in fits])
        return f"{rmse:.4f} ({np.mean([found['seconds'] for found in fits]):.1f} s)"

    def difference(self, name, other):
        estimate = intervals.rmse_difference(self.errors(name), self.errors(other), self.authors)
        return estimate.text("+")


def table(title, header, lines):
    print(f"\n{title}\n")
    for line in [header, ["---"] * len(header), *lines]:
        print("| " + " | ".join(line) + " |")


def main():
    rows = [
        Row(
            n,
            [real(n, f"split{k}") for k in range(3)],
            ["aae-rs", "stack"],
            ablated=["aae-rs", "stack"] * (n != "toys"),
        )
        for n in ONE_DOMAIN
    ]
    rows += [
        Row(f"{a} to {t}", [real(t, "cold", a)], ["rb-jtf", "stack"], ablated=["rb-jtf"])
        for t, a in PAIRS.items()
    ]
    for name, file in UNTUNED.items():
        splits = [prepared(f"{name}-{seed}", REAL / file, seed=seed) for seed in (100, 101, 102)]
        rows.append(Row(name, splits, ["aae-rs", "stack"]))
    jobs = [
        (name, data)
        for part in ("names", "ablations")
        for row in rows
        for name in getattr(row, part)
        for data in row.splits
    ]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        wanted = [job for job in jobs if not sys.argv[1:] or job[0] in sys.argv[1:]]
        list(pool.map(fit, *zip(*wanted, strict=True)))
    if sys.argv[1:]:
        return table(
            "Test RMSE",
            ["Data", *sys.argv[1:]],
            [[r.label, *(r.figure(n) if n in r.names else "" for n in sys.argv[1:])] for r in rows],
        )

    header = ["Data", "bias", *PEERS, "aae-rs or rb-jtf", "stack"]
    table("Test RMSE and time", header, [[row.label, *map(row.figure, row.names)] for row in rows])
    lines = [
        [r.label, *(r.difference(a, b) for a in r.names[-2:] for b in ("bias", "myFM"))]
        for r in rows
    ]
    table(
        "Paired differences",
        ["Data", *(f"{a} less {b}" for a in header[-2:] for b in ("bias", "myFM"))],
        lines,
    )
    for model, parts in ABLATIONS.items():
        own = [row for row in rows if f"{model} without {next(iter(parts))}" in row.ablations]
        lines = [
            [part, *(row.difference(f"{model} without {part}", model) for row in own)]
            for part in parts
        ]
        table(
            f"What {model} loses without each part", ["Without", *(row.label for row in own)], lines
        )


if __name__ == "__main__":
    main()
