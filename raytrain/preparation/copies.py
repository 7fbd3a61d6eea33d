"""Finding the copies of one review. Amazon shows a review under every variant of a product, and its dumps do too."""

import polars as pl

GENERIC = 16  # Bytes. A user may well write a shorter text, such as "Great price", twice.


def with_originals(rows: pl.DataFrame, signatures: pl.DataFrame, has_text: bool) -> pl.DataFrame:
    """Add `original`, the least item key among a row's copies, and `written`, their earliest time.

    Neither depends on the text itself, so a review without copies keeps its side whatever it says.
    """
    size, timed = pl.col("text_size"), pl.col("time").is_not_null()
    if has_text:
        evidence = pl.when(size > 0).then("text_key").when(timed).then(0).otherwise("item_key")
    else:
        # Without any text, equal ratings on one day are mostly of different products. Their reviewers tell.
        rows = rows.join(
            signatures.select("item_key", "signature"),
            on="item_key",
            how="left",
            maintain_order="left",
        )
        evidence = pl.when(timed).then("signature").otherwise("item_key")
    rows = rows.with_columns(
        evidence=evidence.cast(pl.UInt64),
        same_time=pl.when(size < GENERIC).then("time"),
        same_rating=pl.when(size < GENERIC).then("rating"),
    )
    group = ("user_key", "domain", "split", "evidence", "same_time", "same_rating")
    rows = rows.with_columns(
        original=pl.min("item_key").over(group), written=pl.min("time").over(group)
    )
    return rows.drop("evidence", "same_time", "same_rating", "signature", strict=False)
