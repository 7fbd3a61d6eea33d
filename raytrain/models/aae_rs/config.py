from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from raytrain.models.batches import BatchedConfig
from raytrain.models.parameters import Optimizer


class AaeRsConfig(BatchedConfig):
    epochs: PositiveInt = 60
    patience: PositiveInt | None = 10
    hidden: PositiveInt = 20
    head_hidden: PositiveInt = 20
    discriminator_hidden: PositiveInt = 10

    lambda1: NonNegativeFloat = 0.001  # The adversarial loss.
    lambda2: NonNegativeFloat = 0.0001  # L2.
    lambda3: NonNegativeFloat = 0.001  # Reconstruction.
    lambda4: NonNegativeFloat = 0.001  # The pull between a review and its rating relation.
    lambda5: NonNegativeFloat = 1.0  # Rating prediction.
    noise: NonNegativeFloat | None = 0.1  # Equation 8's scale. None reads it as lambda1; 0 is "without noise".
    discriminator: bool = True
    text: bool = True
    pull: Literal["sum", "mean"] = "mean"

    optimizer: Optimizer = "adam"
    learning_rate: PositiveFloat = 0.01
    discriminator_rate: PositiveFloat = 0.01
    table_rate: PositiveFloat | None = 0.01  # For the encoders' weights by user and by item. None: learning_rate.
    table_penalty: NonNegativeFloat = 10.0  # On the same weights, against the sum of squared errors.
    halving_steps: PositiveInt | None = 100  # The rates fall as 1 / (1 + step / halving_steps).

    leave_out: bool = True  # The rating to predict is taken out of the encoders' inputs.
    residuals: bool = True  # The encoders read, and the head predicts, what leave-out biases miss.
    profiles: bool = True  # The encoders also read summaries of a rating vector, by weights that all share.


PAPER: dict[str, Any] = {
    "epochs": 500,
    "patience": None,
    "final_epochs": 0,
    "max_steps": None,
    "head_hidden": 10,
    "lambda1": 0.0001,
    "lambda2": 0.0001,
    "lambda3": 30.0,
    "lambda4": 20.0,
    "lambda5": 0.001,
    "noise": None,
    "pull": "sum",
    "optimizer": "sgd",
    "learning_rate": 1.0,
    "discriminator_rate": 0.5,
    "table_rate": None,
    "table_penalty": 0.0,
    "halving_steps": None,
    "leave_out": False,
    "residuals": False,
    "profiles": False,
}
