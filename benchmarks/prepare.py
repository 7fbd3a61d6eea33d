"""`prepare` against pandas with CountVectorizer.

Each side is a fresh process, so imports and Ray's start count.
"""

import gzip
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.common import CACHE, cost, generated, raytrain_cost, show


def with_pandas(file: Path, out: Path) -> None:
    """Do the same job without aspects, sentiment or copies, and without reading any test text."""
    import numpy as np
    import pandas as pd
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer

    with pd.read_json(file, lines=True, dtype=False, chunksize=100_000) as chunks:
        rows = pd.concat(chunks, ignore_index=True)
    rows = rows.sort_values("unixReviewTime", kind="stable").drop_duplicates(
        ["reviewerID", "asin"], keep="last"
    )
    rows["split"] = np.digitize(np.random.default_rng(0).random(len(rows)), [0.72, 0.8])
    rows["user"], rows["item"] = pd.factorize(rows["reviewerID"])[0], pd.factorize(rows["asin"])[0]
    vectorizer = CountVectorizer(stop_words="english", max_features=10_000, dtype=np.uint8)
    train = vectorizer.fit_transform(rows.loc[rows["split"] == 0, "reviewText"])
    valid = vectorizer.transform(rows.loc[rows["split"] == 1, "reviewText"])
    out.mkdir()
    rows.drop(columns="reviewText").to_parquet(out / "reviews.parquet")
    sparse.save_npz(out / "words.npz", sparse.vstack([train, valid]), compressed=False)


def cached(file: Path) -> Path:
    """So that neither side waits for the disk."""
    file.read_bytes()
    return file


def against_pandas() -> None:
    file = generated(1_600_000)
    with tempfile.TemporaryDirectory(dir=CACHE) as out:
        peer = cost(sys.executable, "-m", "benchmarks.prepare", cached(file), f"{out}/pandas")
        plain, mined = (
            raytrain_cost("prepare", cached(file), "--aspects", kind, "--out", f"{out}/{kind}")
            for kind in ("off", "mined")
        )
    gigabytes = file.stat().st_size / 1e9
    print(f"  {gigabytes:.2f} GB. pandas: {peer}. Without aspects: {plain}. With: {mined}")
    show("prepare without aspects", plain.seconds, peer.seconds, 3, "pandas and CountVectorizer")
    print(f"  aspects take {mined.seconds / plain.seconds:.2f}x the time (target: at most 2x)")


def compressed() -> None:
    """The same file plain and gzipped, on threads and on a private Ray."""
    file = generated(1_600_000)
    packed = file.with_suffix(".jsonl.gz")
    if not packed.exists():
        partial = packed.with_suffix(".partial")
        with file.open("rb") as source, gzip.open(partial, "wb", compresslevel=6) as target:
            shutil.copyfileobj(source, target)
        partial.rename(packed)
    for engine, options in {"threads": [], "Ray": ["--address=local"]}.items():
        with tempfile.TemporaryDirectory(dir=CACHE) as out:
            plain, inflated = (
                raytrain_cost("prepare", cached(each), "--out", f"{out}/{each.name}", *options)
                for each in (file, packed)
            )
        ratio = inflated.seconds / plain.seconds
        print(
            f"on {engine}: plain {plain}, gzipped {inflated}: {ratio:.2f}x (target: at most 1.3x)"
        )


if __name__ == "__main__":
    with_pandas(*map(Path, sys.argv[1:]))
