"""From raw reviews to DATA: repeats, the k-core, the split, ids, words and aspects."""

from raytrain.data.prepare.pipeline import prepare
from raytrain.data.prepare.summary import Summary

__all__ = ["Summary", "prepare"]
