"""What several test files share."""

import re
from pathlib import Path

import pytest
import torch

from raytrain import synthetic
from raytrain.data.dataset import PreparedData
from raytrain.testing import workers
from raytrain.testing.datasets import WORLD, rows_of
from raytrain.testing.workers import make_trainer, on_threads

__all__ = ["WORLD", "make_trainer", "on_threads", "rows_of"]

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real data is not here")
STREAMING = [("aae-rs", None), ("aae-rs", "paper"), ("reda", None), ("rb-jtf", None)]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def reviews(domain, count=7000, world=WORLD):
    return synthetic.reviews(count, world, domain)


def shard_of(data, rank=0, size=1, device="cpu"):
    opened = PreparedData.open(data)
    lists = ("words", "word_counts", "aspects", "mentions", "sentiments")
    return opened.read_shard(opened.assign_buckets(size)[rank], lists, torch.device(device))


def model_of(name, data, preset=None, **settings):
    """A model that is ready for its first epoch."""
    return make_trainer(name, data, preset=preset, settings=settings).build_model(hold_out=True)


def fitted_scores(name, data, group, preset=None, device="cpu", stream_to=None, **settings):
    """Fits in memory. Returns each of the worker's users' scores for every item."""
    trainer = make_trainer(
        name, data, group, preset=preset, settings=settings, device=device, stream_to=stream_to
    )
    return workers.fitted_scores(trainer)
