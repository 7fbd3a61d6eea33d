"""Whole commands, on generated reviews: more trials, more workers, more rows."""

import tempfile
from contextlib import suppress
from unittest.mock import patch

import pandas as pd

import raytrain
from benchmarks.commands import as_command, commands
from benchmarks.common import CACHE, generated, prepared, raytrain_cost, real, show, timed
from raytrain.config import read_yaml
from raytrain.distributed import cluster, shared_memory
from raytrain.io.paths import StoragePath
from raytrain.tuning.spec import BUILT_IN, read_spec


def _plain_trial(config, data):
    """What one would write with Ray Tune alone: read the data, train, report each epoch."""
    import torch
    from ray import tune

    from benchmarks.common import trainer_of

    torch.set_num_threads(1)
    with suppress(raytrain.DivergedError):
        for epoch in trainer_of("aae-rs", data, "paper", **config).epochs():
            tune.report(epoch)


def trials():
    """A tenth of `aae_rs_grid` on instruments. Tune's defaults get every 21st trial."""
    from ray import tune

    data, config = real("instruments"), read_yaml(StoragePath.of(BUILT_IN / "aae_rs_grid.yaml"))
    config["space"] |= {"lambda1": [0.0001], "lambda2": [0.0001, 0.001]}
    points = read_spec(config).models[0].points()
    grid = [config["settings"] | point for point in points[::21]]
    with cluster.connect(), tempfile.TemporaryDirectory() as out:
        ours, _ = timed(lambda: raytrain.tune(config, data, f"{out}/sweep"))
        tuner = tune.Tuner(
            lambda config: _plain_trial(config["point"], data),
            param_space={"point": tune.grid_search(grid)},
            run_config=tune.RunConfig(storage_path=out, verbose=0),
        )
        theirs, results = timed(tuner.fit)
    assert not results.errors
    print(f"  trials a minute: {60 * len(points) / ours:.0f} against {60 * len(grid) / theirs:.1f}")
    show("a trial", ours / len(points), theirs / len(grid), 10, "Tune's defaults")


def workers():
    data = prepared("generated-2M", lambda: generated(2_000_000))
    for model in ("aae-rs", "rb-jtf"):
        with tempfile.TemporaryDirectory() as out:
            seconds = []
            for count in (1, 2):
                options = (
                    "--workers",
                    count,
                    "--cpus-per-worker",
                    1,
                    "--set",
                    "epochs=12",
                    "--set",
                    "final_epochs=0",
                )
                raytrain_cost("train", model, data, "--out", f"{out}/{count}", *options)
                seconds.append(
                    pd.read_parquet(f"{out}/{count}/history.parquet").seconds[1:].median()
                )
        show(f"{model} epoch on two workers, 2M reviews", seconds[1], seconds[0], 1.7, "one worker")


def sums():
    """An epoch on two workers that sum through shared memory, and through gloo."""
    settings = {"epochs": 20, "patience": None, "final_epochs": 0}

    def epoch_seconds(model):
        with tempfile.TemporaryDirectory() as out:
            raytrain.train(model, real("films"), f"{out}/run", settings=settings, workers=2)
            return pd.read_parquet(f"{out}/run/history.parquet").seconds[1:].median()

    with cluster.connect():
        for model in ("aae-rs", "rb-jtf"):
            ours = epoch_seconds(model)
            with patch.object(shared_memory, "SHARED_MEMORY", CACHE / "absent"):
                theirs = epoch_seconds(model)
            show(f"{model} epoch on two workers, films", ours, theirs, 1.5, "gloo")


def ten_million():
    for count in (1_000_000, 10_000_000):
        commands(count, "usual", ["aae-rs", "rb-jtf"], as_command, epochs=3)


def small_jobs():
    with tempfile.TemporaryDirectory() as out:
        commands = {
            "--help": (["--help"], 0.5),
            "train aae-rs on instruments": (
                ["train", "aae-rs", real("instruments"), "--out", f"{out}/run"],
                10,
            ),
            "demo": (["demo"], 60),
        }
        for name, (arguments, limit) in commands.items():
            print(
                f"{name}: {raytrain_cost(*arguments).seconds:.2f} s (target {limit} s)", flush=True
            )
