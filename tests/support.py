"""What several test files share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch

from raytrain import synthetic
from raytrain.data.dataset import Data
from raytrain.models.base import Setup
from raytrain.distributed.group import ProcessGroup
from raytrain.models.registry import configure, model_class
from raytrain.training.trainer import Fit

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real data is not here")
STREAMING = [("aae-rs", None), ("aae-rs", "paper"), ("reda", None), ("rb-jtf", None)]
WORLD = synthetic.World(users=250, items=60, vocabulary=150, words=22)


def reviews(domain, count=7000, world=WORLD):
    return synthetic.reviews(count, world, domain)


def rows_of(data, split=None):
    rows = pd.read_parquet(f"{data}/reviews")
    return rows if split is None else rows[rows.split == split].reset_index(drop=True)


def shard_of(data, rank=0, size=1, device="cpu"):
    opened = Data.open(data)
    lists = ("words", "word_counts", "aspects", "mentions", "sentiments")
    return opened.shard(opened.assign(size)[rank], lists, torch.device(device))


def model_of(name, data, preset=None, **settings):
    shard = shard_of(data)
    setup = Setup(shard.select(~shard.valid), shard.select(shard.valid), ProcessGroup(), seed=0)
    return model_class(name)(configure(name, preset, settings), setup)


def fitted_scores(name, data, group, preset=None, device="cpu", stream_to=None, **settings):
    """Fits in memory. Returns each of the worker's users' scores for every item."""
    shard = shard_of(data, group.rank, group.size, device)
    fit = Fit(model_class(name), configure(name, preset, settings), shard, group, 0, stream_to)
    users, items = (
        torch.arange(n - 1, device=stream_to or device)
        for n in (shard.n_users, shard.catalogue.n_items)
    )
    scores = fit.model_class.score(fit.config, fit.run(), users[:, None], items[None])
    return pd.DataFrame(scores.cpu().numpy(), index=shard.user_ids.to_pylist())


class Thread(ProcessGroup):
    """A worker that is a thread, and counts the bytes that it sends."""

    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.board, self.barrier, self.sent = (
            rank,
            len(board),
            board,
            barrier,
            0,
        )

    def sum(self, tensor):
        self.board[self.rank] = tensor
        self.sent += tensor.nbytes
        self.barrier.wait()
        assert len({(part.shape, part.dtype) for part in self.board}) == 1
        total = torch.stack(self.board).sum(0, dtype=tensor.dtype)
        self.barrier.wait()
        return tensor.copy_(total)  # In place, as torch.distributed does it.


def on_threads(size, work):
    board, barrier = [None] * size, threading.Barrier(size, timeout=120)

    def guarded(rank):
        try:
            return work(Thread(rank, board, barrier))
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(guarded, range(size)))
    assert not barrier.broken
    return results
