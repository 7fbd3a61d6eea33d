"""Every command and its function, for every model, on generated reviews of awkward shapes.

    python -m benchmarks.commands REVIEWS [--shapes NAME...] [--models NAME...] [--epochs N]

A command is timed as a whole process. With --functions, the functions are timed in this process,
once imported.
"""

import argparse
import shutil
from dataclasses import replace

import polars as pl

import raytrain
from benchmarks.common import CACHE, raytrain_cost, timed
from raytrain import synthetic
from raytrain.models import MODELS

SHAPES = {
    "usual": lambda count: {},
    "wordy": lambda count: {"words": 400, "vocabulary": 140_000},
    # Three users in four have one review, and ten items have about a fifth of all reviews.
    "skewed": lambda count: {"users": 2 * count, "user_tail": 1.2, "item_tail": 2.8},
}


def inputs(shape, count):
    """Nine reviews in ten are of the target domain. There are a tenth as many pairs to predict."""
    folder, world = CACHE / f"{shape}-{count}", synthetic.World.sized(count)
    if not (folder / "pairs.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for domain, share in (("films", 0.9), ("books", 0.1)):
            synthetic.write(
                folder / f"{domain}.jsonl",
                int(count * share),
                replace(world, **SHAPES[shape](count)),
                domain,
            )
        pairs = (
            pl.scan_ndjson(folder / "films.jsonl")
            .head(count // 10)
            .select(user="reviewerID", item="asin")
        )
        pairs.sink_csv(folder / "pairs.csv")
    return folder


def as_command(name, *arguments, **options):
    words = [name, *arguments]
    for key, value in options.items():
        if key == "settings":
            words += [word for pair in value.items() for word in ("--set", "{}={}".format(*pair))]
        else:
            words += [f"--{key}"] if value is True else [f"--{key}", value]
    return raytrain_cost(*words)


def as_function(name, *arguments, **options):
    function = getattr(raytrain, name)
    return f"{timed(lambda: function(*arguments, **options))[0]:.1f} s"


def commands(count, shape, models, call, epochs):
    folder = inputs(shape, count)
    out, films = folder / "out", folder / "films.jsonl"
    shutil.rmtree(out, ignore_errors=True)
    vocabulary = 100_000 if shape == "wordy" else 10_000
    inspected = call("inspect", films)
    prepared = call(
        "prepare", films, auxiliary=folder / "books.jsonl", vocabulary=vocabulary, out=out / "data"
    )
    print(f"{shape}, {count:,} reviews | inspect {inspected} | prepare {prepared}", flush=True)
    first = (
        pl.read_parquet(out / "data" / "reviews")
        .filter(split="train", domain="target")
        .row(0, named=True)
    )
    for model in models:
        run, settings = out / model, {"epochs": epochs} if epochs else {}
        costs = {
            "train": call("train", model, out / "data", out=run, settings=settings),
            "evaluate": call("evaluate", run),
            "predict": call("predict", run, folder / "pairs.csv", out=out / "predictions.csv"),
            "recommend --all": call("recommend", run, all=True, out=out / "lists.parquet"),
            "report": call("report", run, out=out / "report.html"),
        }
        if model == "rb-jtf":
            costs["explain"] = call("explain", run, user=first["user"], item=first["item"])
        history = pl.read_parquet(run / "history.parquet")
        epoch_seconds = history["seconds"].median()
        valid_rmse = history["valid_rmse"].min()
        fit = f"{len(history)} epochs of {epoch_seconds:.2f} s, valid {valid_rmse:.4f}"
        print(
            f"  {model} ({fit})",
            *(f"{name} {cost}" for name, cost in costs.items()),
            sep=" | ",
            flush=True,
        )
        shutil.rmtree(run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reviews", type=int)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--functions", action="store_true")
    parser.add_argument(
        "--epochs", type=int, help="Without it, each model trains with its defaults."
    )
    given = parser.parse_args()
    for shape in given.shapes:
        commands(
            given.reviews,
            shape,
            given.models,
            as_function if given.functions else as_command,
            given.epochs,
        )
