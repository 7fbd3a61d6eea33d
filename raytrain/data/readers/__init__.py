"""Turns users' files into Arrow tables of one review schema.

It imports no torch, and Ray only to run on it. To read and check an input of any size:

    sources = open_sources(inputs, options)             # In the driver: reads heads only.
    checks = InputChecks(sources, options, scale)
    for index, source in enumerate(sources):
        for position, piece in enumerate(source.pieces()):  # Reads the file if source.is_stream.
            batch = piece.read()                            # In any process.
            checks.add(index, PieceTally.of(batch, position, scale))
    verdict = checks.verdict()

`batch.reviews` is in SCHEMA, `batch.skipped` is in SKIPPED_SCHEMA, and `batch.filtered` counts the
rows that `where` left out. A batch may be empty. The caller refuses `verdict.problems`, and skips
the rows whose rating is outside `verdict.kept_range`.
"""

from raytrain.data.readers.inspection import Inspection, inspect
from raytrain.data.readers.judgements import InputChecks, Verdict, check_skipped
from raytrain.data.readers.options import ReadOptions
from raytrain.data.readers.reading import pair_columns, read_pairs, read_reviews
from raytrain.data.readers.sources import Input, Inputs, input_files, is_dataset, open_sources
from raytrain.data.readers.table_sources import is_table
from raytrain.data.readers.tally import PieceTally
from raytrain.data.schema import PIECE_BYTES, SCHEMA, SKIPPED_SCHEMA, Piece, ReviewBatch, Source

__all__ = [
    "PIECE_BYTES",
    "SCHEMA",
    "SKIPPED_SCHEMA",
    "Input",
    "InputChecks",
    "Inputs",
    "Inspection",
    "Piece",
    "PieceTally",
    "ReadOptions",
    "ReviewBatch",
    "Source",
    "Verdict",
    "check_skipped",
    "input_files",
    "inspect",
    "is_dataset",
    "is_table",
    "open_sources",
    "pair_columns",
    "read_pairs",
    "read_reviews",
]
