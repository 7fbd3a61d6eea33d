"""The models, and the contract that they keep. Nothing here imports Ray.

docs/extending.md shows how to write one. The names that it needs are imported from here on first
use, so that `raytrain --help` needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raytrain.data.shard import ASPECTS, WORD_COUNTS, WORDS, DataInfo, Shard
    from raytrain.io.weights import Weights
    from raytrain.models.base import Footprint, Model, ModelConfig
    from raytrain.models.gradient import GradientConfig, GradientModel
    from raytrain.models.scorer import Scorer
    from raytrain.models.tables import ItemEmbedding, UserEmbedding
    from raytrain.models.tasks import RANKING, RATING
    from raytrain.models.training_data import TrainingData

# The built-in models, by the names that users type.
MODELS = {
    "aae-rs": "raytrain.models.aae_rs:AaeRs",
    "rb-jtf": "raytrain.models.rb_jtf:RbJtf",
    "stack": "raytrain.models.stack:Stack",
    "bias": "raytrain.models.baselines.bias:Bias",
    "mf": "raytrain.models.baselines.mf:Mf",
    "reda": "raytrain.models.baselines.reda:Reda",
    "mda-cf": "raytrain.models.baselines.mda_cf:MdaCf",
    "convmf": "raytrain.models.baselines.convmf:ConvMf",
    "hft": "raytrain.models.baselines.hft:Hft",
    "cmf": "raytrain.models.baselines.mf:Cmf",
    "emcdr": "raytrain.models.baselines.emcdr:Emcdr",
}

_EXPORTS = {
    "raytrain.data.shard": ("ASPECTS", "WORD_COUNTS", "WORDS", "DataInfo", "Shard"),
    "raytrain.io.weights": ("Weights",),
    "raytrain.models.base": ("Footprint", "Model", "ModelConfig"),
    "raytrain.models.gradient": ("GradientConfig", "GradientModel"),
    "raytrain.models.scorer": ("Scorer",),
    "raytrain.models.tables": ("ItemEmbedding", "UserEmbedding"),
    "raytrain.models.tasks": ("RANKING", "RATING"),
    "raytrain.models.training_data": ("TrainingData",),
}
__all__ = [
    "ASPECTS",
    "MODELS",
    "RANKING",
    "RATING",
    "WORDS",
    "WORD_COUNTS",
    "DataInfo",
    "Footprint",
    "GradientConfig",
    "GradientModel",
    "ItemEmbedding",
    "Model",
    "ModelConfig",
    "Scorer",
    "Shard",
    "TrainingData",
    "UserEmbedding",
    "Weights",
]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
