"""The simple models that every rating RUN carries, so that its error is never quoted alone."""

from raytrain.data.shard import Shard
from raytrain.distributed.group import ProcessGroup
from raytrain.io.weights import Weights
from raytrain.models.baselines.bias import Bias, BiasConfig
from raytrain.training.trainer import Trainer

BASELINES = {
    "biases": BiasConfig(),
    "item_biases": BiasConfig(user_biases=False, epochs=1),
}


def fit_baselines(shard: Shard, group: ProcessGroup) -> Weights:
    """Fit each baseline to the train and validation rows at once: none needs rows held out."""
    weights = Weights()
    for name, config in BASELINES.items():
        # The shard has cached this split of its rows, and what the run's model estimated from it.
        model = Trainer(Bias, config, shard, group, seed=0).build_model(hold_out=False)
        for epoch in range(1, config.epochs + 1):
            model.train_epoch(epoch)
        weights |= model.export().with_prefix(name)
    return weights
