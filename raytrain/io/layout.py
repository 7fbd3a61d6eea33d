"""The names of the files in a RUN and a SWEEP. `data/layout.py` has those of DATA."""

from raytrain.io.paths import StoragePath

MANIFEST = "manifest.json"
TENSORBOARD = "tensorboard"
PARTIAL = ".partial"

# Both DATA and a RUN have this folder, with a file for each of a Lexicon's tables, in their order.
LEXICON = "lexicon"
LEXICON_TABLES = ("vocabulary.parquet", "polarity.parquet", "aspects.parquet")

# A RUN. It also has a copy of DATA's items, under their name there.
WEIGHTS = "weights"
HISTORY = "history.parquet"

# A SWEEP.
TRIALS = "trials.parquet"
BEST_RUN = "best"
FINALISTS = "runs"


def bucket_name(bucket: int) -> str:
    """Return the stem of any file that holds one bucket of users."""
    return f"bucket-{bucket:05}"


def users_file(bucket: int) -> str:
    """Return the file of a RUN with each user's id, fitted items and test items."""
    return f"users/{bucket_name(bucket)}.parquet"


def test_file(bucket: int) -> str:
    """Return the file of a RUN with the test rows' user, item and rating."""
    return f"test/{bucket_name(bucket)}.parquet"


def partial_folder(out: StoragePath) -> StoragePath:
    """Return the folder that holds the unfinished work on `out`."""
    return StoragePath(f"{out}{PARTIAL}")
