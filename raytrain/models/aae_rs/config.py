"""The settings of aae-RS and ReDa. docs/models.md says why the defaults differ from `paper`."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from raytrain.models.base import Units
from raytrain.models.gradient import GradientConfig


class AutoencoderConfig(GradientConfig):
    """The settings of the two rating auto-encoders, which ReDa has too."""

    epochs: PositiveInt = 40
    patience: PositiveInt | None = 8
    batch_size: PositiveInt = 2048
    max_steps: PositiveInt | None = 16  # Every step encodes whole rating vectors.
    hidden: Units = 12  # Units that read the rating vector.

    lambda2: NonNegativeFloat = 0.0001  # L2.
    lambda3: NonNegativeFloat = 0.001  # Reconstruction.
    lambda5: NonNegativeFloat = 1.0  # Rating prediction.
    # Beside lambda2, and against the sum of the squared errors, so they fade as the data grows.
    table_penalty: NonNegativeFloat = 2.0  # On the encoders' weights by user and by item.
    layer_penalty: NonNegativeFloat = 10.0

    # The reviews of a batch that every loss but the prediction's sees. None: the whole batch.
    side_rows: PositiveInt | None = 4096

    optimizer: Literal["sgd", "adam"] = "adam"
    table_rate: PositiveFloat | None = 0.03  # None: the same as learning_rate.
    halving_steps: PositiveInt | None = 100  # The rates fall as 1 / (1 + step / halving_steps).
    # Predictions use a running average of the weights over about this many steps.
    averaged_steps: PositiveInt = 16

    leave_out: bool = True  # The rating to predict is taken out of the encoders' inputs.
    residuals: bool = True  # The encoders read, and the head predicts, what leave-out biases miss.
    profile_units: NonNegativeInt = Field(default=16, le=4096)  # Further units, for a profile.
    product: bool = True  # The prediction includes the centred dot product of the `hidden` units.
    text: bool = True

    @property
    def width(self) -> int:
        """The number of units in a code: f, g and h all have this many."""
        return self.hidden + self.profile_units

    @property
    def initial_std(self) -> float:
        """The standard deviation of the encoders' and decoders' initial weights."""
        return 0.01 if self.residuals else 0.1

    @property
    def head_reads_profile_only(self) -> bool:
        """Whether the `hidden` units reach the prediction through the product alone."""
        return self.product and self.profile_units > 0


class AaeRsConfig(AutoencoderConfig):
    """The settings of `aae-rs`."""

    head_hidden: Units = 20
    discriminator: bool = True
    discriminator_hidden: Units = 10
    discriminator_rate: PositiveFloat = 0.01
    lambda1: NonNegativeFloat = 0.001  # The adversarial loss.
    lambda4: NonNegativeFloat = 0.001  # The pull between a review and its rating relation.
    pull: Literal["sum", "mean"] = "mean"
    # Equation 8's scale. None reads it as lambda1, and 0 is the paper's "without noise".
    noise: NonNegativeFloat | None = 0.1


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
