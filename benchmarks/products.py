"""How much of an epoch the sparse products take, and how near they come to the memory's speed.

    python -m benchmarks.products [cuda] [REVIEWS]

Needs no Ray. On a GPU it waits for each product, which slows the epoch; the reviews a second are timed apart.
"""

import sys
import tempfile
from collections import Counter
from unittest.mock import patch

import torch

import raytrain
from benchmarks.common import model_of, timed, typical
from raytrain import synthetic
from raytrain.ops import Sparse


def products(device="cpu", count=500_000):
    def finished(action):
        def run():
            result = action()
            if device == "cuda":
                torch.cuda.synchronize()
            return result

        return run

    source, target = (torch.ones(1 << 27, device=device) for _ in range(2))
    bandwidth = 2 * source.nbytes / typical(finished(lambda: target.copy_(source)), 5)
    print(
        f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}: a copy moves {bandwidth / 1e9:.0f} GB/s"
    )
    with tempfile.TemporaryDirectory() as folder:
        data = raytrain.prepare(
            synthetic.reviews(count, synthetic.World.sized(count)), f"{folder}/data"
        ).path
        for name in ("aae-rs", "rb-jtf"):
            model, spent = model_of(name, data, device=device), Counter()
            epoch, matrix = finished(lambda model=model: model.epoch(1)), model.shard.matrix
            seconds = typical(epoch, 3)

            def counted(function, table, entries, spent=spent):
                def call(*arguments, **options):
                    finished(lambda: None)()
                    took, result = timed(finished(lambda: function(*arguments, **options)))
                    spent.update(
                        seconds=took, numbers=entries(arguments) * arguments[table].shape[1]
                    )
                    return result

                return call

            with (
                patch.object(
                    torch, "embedding_bag", counted(torch.embedding_bag, 0, lambda a: len(a[1]))
                ),
                patch.object(
                    torch.sparse,
                    "sampled_addmm",
                    counted(torch.sparse.sampled_addmm, 1, lambda a: a[0]._nnz()),
                ),
            ):
                watched, _ = timed(epoch)
            table, bare = (
                torch.ones(matrix.pattern.width, 20, device=device),
                Sparse(matrix.pattern),
            )
            best = (
                20
                * len(model.shard)
                / typical(finished(lambda bare=bare, table=table: bare @ table), 9)
            )
            rate = spent["numbers"] / spent["seconds"]
            print(
                f"{name}: {len(model.shard) / seconds / 1e6:.2f}M reviews/s. Sparse products take "
                f"{spent['seconds'] / watched:.0%} of an epoch, at {rate / 1e9:.1f}G multiply-adds/s: "
                f"{rate / best:.0%} of a bare users x items product of width 20, "
                f"and {4 * rate / bandwidth:.0%} of the copy's bandwidth"
            )


if __name__ == "__main__":
    products(*sys.argv[1:2], *map(int, sys.argv[2:]))
