"""Finding the copies of one review. Amazon's dumps repeat it under every variant of a product."""

import polars as pl

from raytrain.data.prepare.placeholders import Placeholders


def with_originals(
    rows: pl.DataFrame, items: pl.DataFrame, has_text: bool, placeholders: Placeholders
) -> pl.DataFrame:
    """Add `original`, the least item key among a row's copies, and their earliest `first_time`.

    Neither depends on the text itself, so a review without copies keeps its split whatever it
    says. `items` has each item's `signature`, and `has_text` says whether the target has any text.
    """
    is_distinctive = placeholders.has_distinctive_text() & has_text
    has_own_text = placeholders.has_own_text() & has_text
    has_time = pl.col("time").is_not_null()
    # Without any text, equal ratings on one day are mostly of different products.
    time_is_evidence = placeholders.has_own_time() & has_text
    signature = pl.lit(0, pl.UInt64)
    if not has_text or placeholders.times:
        signatures = items.select("item_key", "signature")
        rows = rows.join(signatures, on="item_key", how="left", maintain_order="left")
        signature = pl.col("signature")

    # Where text and time are weak evidence, the items must look like variants of one product.
    product = (
        pl.when(is_distinctive | time_is_evidence)
        .then(0)
        .when(has_own_text & ~has_time)
        .then(0)
        .when(has_time)
        .then(signature)
        .otherwise("item_key")
    )
    rows = rows.with_columns(
        text_and_product=pl.col("text_key") ^ product.cast(pl.UInt64),
        same_time=pl.when(~is_distinctive).then("time"),
        same_rating=pl.when(~is_distinctive).then("rating"),
    )
    evidence = ("text_and_product", "same_time", "same_rating")
    group = ("user_key", "domain", "split", *evidence)
    rows = rows.with_columns(
        original=pl.min("item_key").over(group), first_time=pl.min("time").over(group)
    )
    return rows.drop(*evidence, "signature", strict=False)
