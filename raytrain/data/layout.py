"""The names of the files in DATA. docs/data.md says what each one holds."""

from raytrain.io.layout import LEXICON, LEXICON_TABLES, bucket_name

ITEMS = "items.parquet"
HELD_OUT_ITEMS = "held-out/items.parquet"  # The items that only test rows have.
SKIPPED = "skipped.parquet"
LEXICON_FILES = tuple(f"{LEXICON}/{name}" for name in LEXICON_TABLES)
VOCABULARY, POLARITY, ASPECTS = LEXICON_FILES


def reviews_file(bucket: int) -> str:
    """Return the file with every kept row of a bucket's users, and its split."""
    return f"reviews/{bucket_name(bucket)}.parquet"


def shard_file(bucket: int) -> str:
    """Return the file with a bucket's train and valid rows, as models read them."""
    return f"shards/{bucket_name(bucket)}.arrow"


def held_out_file(bucket: int) -> str:
    """Return the file with a bucket's test rows, laid out as a shard."""
    return f"held-out/{bucket_name(bucket)}.arrow"
