"""What is done to a model from outside: giving it rows, a device, optimisers and a scorer."""

import threading
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from raytrain.data.shard import DataInfo, Shard
from raytrain.errors import RaytrainError
from raytrain.io.weights import Tensors, Weights
from raytrain.models.base import Model, ModelConfig
from raytrain.models.scorer import Scorer
from raytrain.models.seeding import seeded
from raytrain.models.state import (
    assign_weights,
    load_optimizer_weights,
    module_weights,
    optimizer_weights,
)
from raytrain.models.tables import named_tables
from raytrain.models.training_data import TrainingData

M = TypeVar("M", bound=Model[Any])

_GLOBAL_GENERATOR = threading.Lock()  # Workers may be threads, which share it.


def declare_model(model_class: type[M], config: ModelConfig, info: DataInfo, seed: int = 0) -> M:
    """Call the model's constructor. Its tables have only their blank rows, so this is cheap."""
    with _GLOBAL_GENERATOR, seeded(seed, "parameters"):
        return model_class(config, info)


def build_model(model_class: type[M], config: ModelConfig, data: TrainingData) -> M:
    """Make this worker's part of a model, on the device of its data, and without optimisers."""
    train = data.train
    model = declare_model(model_class, config, train.info, data.seed)
    keys = {"user": train.user_keys, "item": train.catalogue.item_keys}
    for name, table in named_tables(model):
        table.allocate(keys[table.side], data.seed, name)
    model.to(train.device)
    model.data = data
    model.setup(data)
    return model


def attach_optimizers(model: Model[Any]) -> None:
    """Set `optimizers` on a model and on each model inside it."""
    for part in model.modules():
        if isinstance(part, Model):
            made = part.configure_optimizers()
            part.optimizers = [made] if isinstance(made, Optimizer) else list(made)


def training_state(model: Model[Any]) -> Weights:
    """Return all that training changes, the optimisers included. These are not copies."""
    # A resumed model's tensors are contiguous, and a product's rounding depends on the layout.
    for buffer in model.buffers():
        if not buffer.is_contiguous():
            buffer.data = buffer.contiguous()
    state = module_weights(model).with_prefix("model")
    for prefix, optimizer in _named_optimizers(model):
        state |= optimizer_weights(optimizer, model).with_prefix(prefix)
    return state


def load_training_state(model: Model[Any], state: Weights) -> None:
    """Copy a `training_state` into a model, which may have more reviews of the same users."""
    model.load_state_dict(dict(state.subset("model")))
    for prefix, optimizer in _named_optimizers(model):
        load_optimizer_weights(optimizer, model, state.subset(prefix))


def _named_optimizers(model: Model[Any]) -> Iterator[tuple[str, Optimizer]]:
    parts = [part for part in model.modules() if isinstance(part, Model)]
    optimizers = [optimizer for part in parts for optimizer in part.optimizers]
    for number, optimizer in enumerate(optimizers):
        yield f"optimizer-{number}", optimizer


def build_scorer(
    model_class: type[Model[Any]], config: ModelConfig, info: DataInfo, weights: Weights
) -> Scorer[Any]:
    """Make the scorer of a model from what it exported."""
    if model_class.scorer_class is not None:
        return model_class.scorer_class(config, weights)
    return ModuleScorer(declare_model(model_class, config, info), weights)


class ModuleScorer(Scorer[ModelConfig]):
    """Scores with `forward`, of a new instance of a model that is given its exported state dict."""

    def __init__(self, module: Model[Any], weights: Weights) -> None:
        super().__init__(module.config, weights)
        try:
            assign_weights(module, weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise RaytrainError(
                f"{type(module).__name__} has changed since these weights were saved, or makes "
                f"parameters outside `__init__`: {reason}"
            ) from None
        self.module = module.eval()
        if self._on_gpu:  # For buffers that are not in the state dict.
            self.module.to(next(tensor.device for tensor in weights.values() if tensor.is_cuda))

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Call `forward`, which sees a grid as a flat list of pairs."""
        users, items = torch.broadcast_tensors(users.long(), items.long())
        scores: Tensor = self.module(users.flatten(), items.flatten())
        if scores.shape != (users.numel(),):
            raise RaytrainError(
                f"{type(self.module).__name__}.forward must return one score for each pair: "
                f"the shape ({users.numel()},), not {tuple(scores.shape)}"
            )
        return scores.float().view(users.shape)

    def fold_in(self, reviews: Shard) -> Tensors | None:
        """Call the model's own `fold_in`, if it has one and has any table by user."""
        model_class = type(self.module)
        if not self.weights.by_user:
            return {}
        if model_class.fold_in is Model.fold_in:
            return None
        blank = {
            name: table.new_zeros(reviews.n_users, *table.shape[1:])
            for name, table in self.weights.by_user.items()
        }
        module = declare_model(model_class, self.config, reviews.info)
        assign_weights(module, self.weights | Weights(by_user=blank))
        module.eval().fold_in(reviews)
        return module_weights(module).by_user
