"""The simple models that every RUN carries, so that its error is never quoted alone."""

from raytrain.models.base import Weights
from raytrain.models.baselines.bias import Bias, BiasConfig
from raytrain.distributed.group import ProcessGroup
from raytrain.data.shard import Shard
from raytrain.training.trainer import Fit

BASELINES = {
    "biases": BiasConfig(),
    "item_biases": BiasConfig(user_biases=False, epochs=1),
}


def fit_baselines(shard: Shard, group: ProcessGroup) -> Weights:
    """Fit each baseline to the training and validation rows at once: none needs rows held out."""
    weights = Weights()
    for name, config in BASELINES.items():
        # The shard remembers this division of its rows, and the estimates made from it.
        model = Fit(Bias, config, shard, group, seed=0).build(hold_out=False)
        for epoch in range(1, config.epochs + 1):
            model.epoch(epoch)
        weights |= model.export().under(name)
    return weights
