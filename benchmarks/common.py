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

_ROOT = Path(__file__).parents[1]
# The folder of the real data sets, and one that keeps prepared and generated data between runs.
REAL = Path(os.environ.get("RAYTRAIN_BENCH_DATA", _ROOT.parent / "shared" / "data"))
CACHE = Path(os.environ.get("RAYTRAIN_BENCH_CACHE", _ROOT / "data" / "benchmarks"))


def prepared(name, files, **options):
    """Return the cached DATA of this name. `files` may be a function that makes them."""
    if not (CACHE / name).exists():
        raytrain.prepare(files() if callable(files) else files, CACHE / name, **options)
    return CACHE / name


def real(name, split="split0", auxiliary=None, **options):
    """Return DATA of a real data set, split by one of its columns."""
    files = [REAL / "bench" / f"{part}.parquet" for part in (name, auxiliary) if part]
    label = "-".join([name, split, *map(str, options.values())])
    return prepared(label, files[0], auxiliary=files[1:], split=f"column:{split}", **options)


def generated(count):
    """Return a JSON Lines file of `count` generated reviews."""
    from raytrain import synthetic

    file = CACHE / f"reviews-{count}.jsonl"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(".partial")
        synthetic.write(partial, count, synthetic.World.sized(count))
        partial.rename(file)
    return file


def trainer_of(model, data, preset=None, device="cpu", seed=0, **settings):
    """Return a trainer of all of `data`, in this process."""
    import torch

    from raytrain.data.dataset import PreparedData
    from raytrain.distributed.group import ProcessGroup
    from raytrain.models import registry
    from raytrain.training.trainer import Trainer

    model_class = registry.model_class(model)
    config = registry.configure(model, preset, settings)
    opened = PreparedData.open(data)
    buckets = range(len(opened.buckets))
    shard = opened.read_shard(buckets, model_class.columns, torch.device(device))
    return Trainer(model_class, config, shard, ProcessGroup(), seed)


def model_of(model, data, preset=None, device="cpu", seed=0, **settings):
    """Return a model that is ready for its first epoch."""
    return trainer_of(model, data, preset, device, seed, **settings).build_model(hold_out=True)


def timed(action):
    """Return the seconds that `action` takes, and its result."""
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def typical(action, repeats):
    """Return the median time, after a first call that warms caches."""
    action()
    return sorted(timed(action)[0] for _ in range(repeats))[repeats // 2]


@dataclass(frozen=True)
class Cost:
    """The time and the memory of a process and all that it starts."""

    seconds: float
    gigabytes: float  # The peak of their summed proportional set sizes.

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def cost(*command):
    """Run a command, and return its Cost."""
    start = time.perf_counter()
    peak = 0
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    while True:
        # Each look costs the job a little, so they grow rarer.
        interval = min(3, 0.5 + (time.perf_counter() - start) / 4)
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            if process.wait(interval):
                raise SystemExit(f"failed: {command}")
            return Cost(time.perf_counter() - start, peak / 1e9)
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))


def raytrain_cost(*arguments):
    """Run the command line, and return its Cost."""
    return cost(sys.executable, "-m", "raytrain", *arguments)


def show(what, ours, theirs, target, peer):
    """Print our seconds beside a peer's, and whether the speed-up meets its target."""
    ratio = theirs / ours
    verdict = "met" if ratio >= target else "MISSED"
    times = f"{ours:.4g} s against {theirs:.4g} s for {peer}"
    print(f"{what}: {times}: {ratio:.1f}x (target {target}x, {verdict})", flush=True)
