"""What the benchmarks share: the data, fits in memory, and the cost of a whole process."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

import raytrain

# The folder of the real data sets, and one in which prepared and generated data is kept between runs.
REAL = Path(os.environ.get("RAYTRAIN_BENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
CACHE = Path(
    os.environ.get("RAYTRAIN_BENCH_CACHE", Path(__file__).parents[1] / "data" / "benchmarks")
)


def prepared(name, files, **options):
    if not (CACHE / name).exists():
        raytrain.prepare(files() if callable(files) else files, CACHE / name, **options)
    return CACHE / name


def real(name, split="split0", auxiliary=None, **options):
    files = [REAL / "bench" / f"{part}.parquet" for part in (name, auxiliary) if part]
    label = "-".join([name, split, *map(str, options.values())])
    return prepared(label, files[0], auxiliary=files[1:], split=f"column:{split}", **options)


def generated(count):
    """A file of JSON Lines."""
    from raytrain import synthetic

    file = CACHE / f"reviews-{count}.jsonl"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        synthetic.write(file.with_suffix(".partial"), count, synthetic.World.sized(count)).rename(
            file
        )
    return file


def fit_of(model, data, preset=None, device="cpu", seed=0, **settings):
    import torch

    from raytrain.data.dataset import Data
    from raytrain.distributed.group import ProcessGroup
    from raytrain.models.registry import configure, model_class
    from raytrain.training.trainer import Fit

    opened = Data.open(data)
    shard = opened.shard(range(len(opened.buckets)), model_class(model).lists, torch.device(device))
    return Fit(model_class(model), configure(model, preset, settings), shard, ProcessGroup(), seed)


def model_of(model, data, preset=None, device="cpu", seed=0, **settings):
    return fit_of(model, data, preset, device, seed, **settings).build(hold_out=True)


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def typical(action, repeats):
    """The median time, after a first call that warms caches."""
    action()
    return sorted(timed(action)[0] for _ in range(repeats))[repeats // 2]


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: (
        float  # The peak of the summed proportional set sizes of a process and all that it starts.
    )

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def cost(*command):
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            if process.wait(
                min(3, 0.5 + (time.perf_counter() - start) / 4)
            ):  # Each look costs the job a little.
                raise SystemExit(f"failed: {command}")
            return Cost(time.perf_counter() - start, peak / 1e9)
        with contextlib.suppress(psutil.Error):
            peak = max(
                peak,
                sum(
                    each.memory_full_info().pss
                    for each in [process, *process.children(recursive=True)]
                ),
            )


def raytrain_cost(*arguments):
    return cost(sys.executable, "-m", "raytrain", *arguments)


def show(what, ours, theirs, target, peer):
    ratio = theirs / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(
        f"{what}: {ours:.4g} s against {theirs:.4g} s for {peer}: {ratio:.1f}x (target {target}x, {verdict})",
        flush=True,
    )
