"""How much of an epoch the sparse products take, and how near they come to the memory's speed.

    python -m benchmarks.products [cuda] [REVIEWS]

Needs no Ray. On a GPU it waits for each product, which slows the epoch, so the reviews a second
are timed apart.
"""

import sys
import tempfile
from collections import Counter
from unittest.mock import patch

import torch

import raytrain
from benchmarks.common import model_of, timed, typical
from raytrain import synthetic
from raytrain.ops.sparse import SparseMatrix

WIDTH = 20


def finished(action, device):
    """Return `action`, changed to wait until the device has done its work."""

    def run():
        result = action()
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    return run


def profile_products(epoch, device):
    """Return the products' share of the epoch's time, and their multiply-adds a second."""
    spent = Counter()

    def counted(function, multiply_adds):
        def call(*arguments, **options):
            finished(lambda: None, device)()
            seconds, result = timed(finished(lambda: function(*arguments, **options), device))
            spent.update(seconds=seconds, multiply_adds=multiply_adds(*arguments[:2]))
            return result

        return call

    spmm = counted(torch.embedding_bag, lambda table, columns: len(columns) * table.shape[1])
    sddmm = counted(
        torch.sparse.sampled_addmm, lambda matrix, left: len(matrix.values()) * left.shape[1]
    )
    with (
        patch.object(torch, "embedding_bag", spmm),
        patch.object(torch.sparse, "sampled_addmm", sddmm),
    ):
        seconds, _ = timed(epoch)
    return spent["seconds"] / seconds, spent["multiply_adds"] / spent["seconds"]


def report(name, data, device, bandwidth):
    model = model_of(name, data, device=device)
    reviews = model.data.train
    epoch = finished(lambda: model.train_epoch(1), device)
    reviews_a_second = len(reviews) / typical(epoch, 3)
    share, rate = profile_products(epoch, device)

    matrix = SparseMatrix(reviews.matrix.pattern)
    table = torch.ones(reviews.n_items, WIDTH, device=device)
    bare_rate = WIDTH * len(reviews) / typical(finished(lambda: matrix @ table, device), 9)
    print(
        f"{name}: {reviews_a_second / 1e6:.2f}M reviews/s. Sparse products take "
        f"{share:.0%} of an epoch, at {rate / 1e9:.1f}G multiply-adds/s: "
        f"{rate / bare_rate:.0%} of a bare users x items product of width {WIDTH}, "
        f"and {4 * rate / bandwidth:.0%} of the copy's bandwidth"
    )


def products(device="cpu", count=500_000):
    source = torch.ones(1 << 27, device=device)
    target = torch.ones_like(source)
    bandwidth = 2 * source.nbytes / typical(finished(lambda: target.copy_(source), device), 5)
    device_name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"{device_name}: a copy moves {bandwidth / 1e9:.0f} GB/s")
    with tempfile.TemporaryDirectory() as folder:
        reviews = synthetic.reviews(count, synthetic.World.sized(count))
        data = raytrain.prepare(reviews, f"{folder}/data").path
        for name in ("aae-rs", "rb-jtf"):
            report(name, data, device, bandwidth)


if __name__ == "__main__":
    products(*sys.argv[1:2], *map(int, sys.argv[2:]))
