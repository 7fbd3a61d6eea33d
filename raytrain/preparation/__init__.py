"""From raw reviews to DATA: repeats, the k-core, the split, ids, words and aspects."""

from raytrain.preparation.pipeline import prepare
from raytrain.preparation.summary import Summary

__all__ = ["Summary", "prepare"]
