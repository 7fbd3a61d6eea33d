"""Turns users' files into Arrow tables of one review schema, and writes results back. Imports neither Ray nor torch.

To read an input of any size:

    for source in open_sources(inputs, options):    # In the driver: reads heads only.
        for piece in source.pieces():               # Cheap, unless source.is_stream: then it reads the whole file.
            batch = piece.read()                    # In any process. Both of these may raise RaytrainError.

`batch.reviews` is in SCHEMA, `batch.skipped` is in SKIPPED_SCHEMA, and `batch.filtered` counts the rows that `where`
left out. A batch may be empty. Two judgements follow, once every piece is read:

    check_skipped(name, rows_read, skipped)

raises if too many rows are broken. `rows_read` is the sum of `len(batch.reviews) + batch.filtered`, and `skipped` is
the batches' tables concatenated.

    stray_ratings({rating: number of rows})

gives the ratings that are off the scale of a domain: `[0.0]` for a rare 0 among 1-5 stars, otherwise `[]`. The caller
drops the rows that have them, and reports them as skipped with the reason STRAY_RATING.
"""

from raytrain.formats.fetching import fetch
from raytrain.formats.inspection import Inspection, inspect
from raytrain.formats.judgements import STRAY_RATING, check_skipped, stray_ratings
from raytrain.formats.options import ReadOptions
from raytrain.formats.reading import read_pairs, read_reviews
from raytrain.formats.schema import PIECE_BYTES, SCHEMA, SKIPPED_SCHEMA, Batch, Piece, Source
from raytrain.formats.sources import Input, Inputs, open_sources
from raytrain.formats.writing import check_output, write_table

__all__ = [
    "PIECE_BYTES",
    "SCHEMA",
    "SKIPPED_SCHEMA",
    "STRAY_RATING",
    "Batch",
    "Input",
    "Inputs",
    "Inspection",
    "Piece",
    "ReadOptions",
    "Source",
    "check_output",
    "check_skipped",
    "fetch",
    "inspect",
    "open_sources",
    "read_pairs",
    "read_reviews",
    "stray_ratings",
    "write_table",
]
