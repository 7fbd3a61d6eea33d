"""The simple models that every RUN carries, so that its error is never quoted alone."""

from raytrain.models.base import Weights
from raytrain.models.bias import Bias, BiasConfig
from raytrain.models.group import Group
from raytrain.models.shard import Shard
from raytrain.training.loop import Fit

BASELINES = {
    "biases": BiasConfig(),
    "item_biases": BiasConfig(user_biases=False, epochs=1, final_epochs=1),
}


def fit_baselines(shard: Shard, group: Group) -> Weights:
    fits = {name: Fit(Bias, config, shard, group, seed=0) for name, config in BASELINES.items()}
    for (
        fit
    ) in fits.values():  # All at once, as the shard remembers one division of its rows at a time.
        list(fit.epochs())
    weights = Weights()
    for name, fit in fits.items():
        weights |= fit.finish().under(name)
    return weights
