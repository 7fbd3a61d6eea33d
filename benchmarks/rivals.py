"""Time to a peer's accuracy, on one thread. Neither side's imports or reading are timed."""

import math
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch

from benchmarks import peers
from benchmarks.common import REAL, real, show, timed, trainer_of
from raytrain.models.building import build_scorer


def rmse(predictions, fitted, test):
    return float(np.sqrt(np.square(peers.errors_of(predictions, fitted, test)).mean()))


def ours(model, data, test, **settings):
    """The time of a whole fit, with its last round on the validation rows, and its predictions."""
    trainer = trainer_of(model, data, **settings)
    seconds, weights = timed(trainer.fit)
    info = trainer.shard.info
    scorer = build_scorer(trainer.model_class, trainer.config, info, weights)
    known_users = pd.Index(trainer.shard.user_ids.to_pylist())
    known_items = pd.Index(pd.read_parquet(data / "items.parquet").item)
    users = torch.from_numpy(known_users.get_indexer(test.user))
    items = torch.from_numpy(known_items.get_indexer(test.item))
    return seconds, trainer.task.predict(scorer, users, items, info).numpy()


def race(model, name, peer, run_peer, target, choices=()):
    """Give us ever more epochs until our test RMSE is as good, with defaults and with `choices`."""
    data = real(name)
    fitted, test = peers.rows_of(data)
    theirs, predictions = run_peer(fitted, test)
    goal = rmse(predictions, fitted, test)
    ours(model, data, test, epochs=1, final_epochs=0)  # Imports.
    whole, predictions = ours(model, data, test)
    print(
        f"  test RMSE on {name}: {peer} {goal:.4f}; "
        f"{model}'s full run {rmse(predictions, fitted, test):.4f} in {whole:.2f} s"
    )

    def reach(settings):
        for epochs in (1, 2, 3, 5, 8, 12, 20, 40):
            seconds, predictions = ours(model, data, test, epochs=epochs, **settings)
            if rmse(predictions, fitted, test) <= goal:
                how = f"{epochs} epoch(s) to the same RMSE with {settings or 'defaults'}"
                return seconds, f"{model} on {name}, {how}"
        return math.inf, f"{model} on {name} does not reach the same RMSE"

    for seconds, what in [reach({}), *sorted(map(reach, choices))[:1]]:
        show(what, seconds, theirs, target, peer)


def best_of(peer, options):
    """The peer's best setting on test, and the time of that one fit."""

    def run(fitted, test):
        results = [timed(lambda option=option: peer(fitted, test, option)) for option in options]
        return min(results, key=lambda result: rmse(result[1], fitted, test))

    return run


def against_cmfrec():
    """cmfrec and we get the best of six penalties. It runs its default ten sweeps, then two."""
    for name, sweeps in product(("toys", "films"), (10, 2)):
        peer = best_of(partial(peers.cmfrec, sweeps=sweeps), peers.CMFREC_PENALTIES)
        race(
            "mf",
            name,
            f"{sweeps} sweeps of cmfrec",
            peer,
            2,
            [{"penalty": p} for p in peers.CMFREC_PENALTIES],
        )


def against_cornac():
    for name in ("instruments", "films"):
        texts = pd.read_parquet(
            REAL / "bench" / f"{name}.parquet", columns=["user", "item", "text"]
        )
        race(
            "hft",
            name,
            "Cornac's HFT",
            lambda *rows, texts=texts: timed(peers.cornac_hft(*rows, texts, 10)),
            20,
        )


def against_myfm():
    result = best_of(peers.myfm, [4])(*peers.rows_of(real("toys")))
    for model in ("aae-rs", "stack"):
        race(model, "toys", "myFM", lambda *rows: result, 2)
