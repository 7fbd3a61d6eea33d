"""`prepare` against pandas with CountVectorizer, and at ten times the size. Needs scikit-learn and psutil.

    python benchmarks/prepare.py speed [--reviews 1600000]     # about 1 GB of JSON Lines
    python benchmarks/prepare.py size [--reviews 10000000]     # about 6.6 GB, and as much again while it runs

Each side runs in a fresh process, so its time includes the imports and Ray's start. Memory is the peak of the summed
proportional set sizes of that process and all that it starts; it and CPU time are sampled once a second.
Inputs are generated, and kept in --folder if given.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s {self.cpu_seconds:7.1f} CPU s {self.gigabytes:6.2f} GB"


def with_pandas(file: Path, out: Path) -> None:
    """The same job without aspects, sentiment or copies. It tokenises each text once, and no test text at all."""
    import numpy as np
    import pandas as pd
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer

    with pd.read_json(file, lines=True, dtype=False, chunksize=100_000) as chunks:
        rows = pd.concat(chunks, ignore_index=True)
    rows = rows.sort_values("unixReviewTime", kind="stable").drop_duplicates(["reviewerID", "asin"], keep="last")
    rows["split"] = np.digitize(np.random.default_rng(0).random(len(rows)), [0.72, 0.8])
    rows["user"], rows["item"] = pd.factorize(rows["reviewerID"])[0], pd.factorize(rows["asin"])[0]
    vectorizer = CountVectorizer(stop_words="english", max_features=10_000, dtype=np.uint8)
    train = vectorizer.fit_transform(rows.loc[rows["split"] == 0, "reviewText"])
    valid = vectorizer.transform(rows.loc[rows["split"] == 1, "reviewText"])
    out.mkdir()
    rows.drop(columns="reviewText").to_parquet(out / "reviews.parquet")
    sparse.save_npz(out / "words.npz", sparse.vstack([train, valid]), compressed=False)


def with_raytrain(file: Path, out: Path, aspects: str) -> None:
    from raytrain import cluster
    from raytrain.preparation import prepare

    with cluster.connect():  # Whatever the size: a small input would otherwise be done without Ray.
        prepare(file, out, aspects=aspects)


def measure(side: str, file: Path) -> Cost:
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        start, peak, cpu = time.perf_counter(), 0, {}
        process = psutil.Popen([sys.executable, __file__, "run", json.dumps([side, str(file), f"{folder}/data"])])
        while True:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                if process.wait(1):
                    raise SystemExit(f"{side} failed")
                return Cost(time.perf_counter() - start, sum(cpu.values()), peak / 1e9)


def generated(folder: Path, count: int) -> Path:
    from raytrain import synthetic

    file = folder / f"reviews-{count}.jsonl"
    if not file.exists():
        synthetic.write(file.with_suffix(".partial"), count, synthetic.World.sized(count)).rename(file)
    print(f"{count:,} generated reviews, {file.stat().st_size / 1e9:.2f} GB of JSON Lines", flush=True)
    return file


def speed(folder: Path, count: int) -> None:
    file = generated(folder, count)
    peer, plain, mined = (measure(side, file) for side in ("pandas", "off", "mined"))
    print(f"pandas and CountVectorizer {peer}")
    print(f"prepare without aspects    {plain}   {peer.seconds / plain.seconds:.1f}x faster (target: 3x)")
    print(f"prepare with aspects       {mined}   {peer.seconds / mined.seconds:.1f}x faster")
    print(f"aspects take {mined.seconds / plain.seconds:.2f}x the time (target: at most 2x)")


def size(folder: Path, count: int) -> None:
    small, large = (measure("mined", generated(folder, reviews)) for reviews in (count // 10, count))
    print(f"{count // 10:>11,} reviews {small}")
    print(f"{count:>11,} reviews {large}   {large.seconds / small.seconds:.1f}x the time (targets: 12x, 6 GB)")


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        side, file, out = json.loads(sys.argv[2])
        return with_pandas(Path(file), Path(out)) if side == "pandas" else with_raytrain(Path(file), Path(out), side)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["speed", "size"])
    parser.add_argument("--reviews", type=int)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    benchmark, count = {"speed": (speed, 1_600_000), "size": (size, 10_000_000)}[arguments.benchmark]
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        benchmark(folder, arguments.reviews or count)


if __name__ == "__main__":
    main()
