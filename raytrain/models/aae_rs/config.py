from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from raytrain.models.base import Units
from raytrain.models.common.batches import BatchedConfig
from raytrain.models.common.parameters import Optimizer


class AutoencoderConfig(BatchedConfig):
    """The settings of the two rating auto-encoders, which ReDa has too."""

    epochs: PositiveInt = 40
    patience: PositiveInt | None = 8
    hidden: Units = 12  # Units that read the rating vector.

    lambda2: NonNegativeFloat = 0.0001  # L2.
    lambda3: NonNegativeFloat = 0.001  # Reconstruction.
    lambda5: NonNegativeFloat = 1.0  # Rating prediction.
    # Beside lambda2, and against the sum of the squared errors, so that they fade as the data grows.
    table_penalty: NonNegativeFloat = 2.0  # On the encoders' weights by user and by item.
    layer_penalty: NonNegativeFloat = 10.0

    side_rows: PositiveInt | None = (
        4096  # Of a batch, for every loss but the prediction's. None: the whole batch.
    )

    optimizer: Optimizer = "adam"
    learning_rate: PositiveFloat = 0.01
    table_rate: PositiveFloat | None = 0.03  # None: the same as learning_rate.
    halving_steps: PositiveInt | None = 100  # The rates fall as 1 / (1 + step / halving_steps).
    averaged_steps: PositiveInt = (
        16  # Predictions use a running average of the weights over about this many steps.
    )

    leave_out: bool = True  # The rating to predict is taken out of the encoders' inputs.
    residuals: bool = True  # The encoders read, and the head predicts, what leave-out biases miss.
    profile_units: NonNegativeInt = Field(
        default=16, le=4096
    )  # Further units, which read a profile.
    product: bool = True  # The prediction includes the centred dot product of the `hidden` units.
    text: bool = True

    @property
    def width(self) -> int:
        """Of a code."""
        return self.hidden + self.profile_units


class AaeRsConfig(AutoencoderConfig):
    head_hidden: Units = 20
    discriminator: bool = True
    discriminator_hidden: Units = 10
    discriminator_rate: PositiveFloat = 0.01
    lambda1: NonNegativeFloat = 0.001  # The adversarial loss.
    lambda4: NonNegativeFloat = 0.001  # The pull between a review and its rating relation.
    pull: Literal["sum", "mean"] = "mean"
    noise: NonNegativeFloat | None = (
        0.1  # Equation 8's scale. None reads it as lambda1; 0 is "without noise".
    )


PAPER: dict[str, Any] = {
    "epochs": 500,
    "patience": None,
    "final_epochs": 0,
    "max_steps": None,
    "side_rows": None,
    "hidden": 20,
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
    "layer_penalty": 0.0,
    "halving_steps": None,
    "averaged_steps": 1,
    "leave_out": False,
    "residuals": False,
    "profile_units": 0,
    "product": False,
}
