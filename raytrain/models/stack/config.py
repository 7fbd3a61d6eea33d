"""The settings of `stack`."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from raytrain.models.aae_rs.config import AaeRsConfig
from raytrain.models.base import ModelConfig


class StackConfig(ModelConfig):
    """The settings of `stack`."""

    epochs: PositiveInt = 25  # Of aae-RS. The head is solved exactly, before the first.
    members: tuple[Literal["cmf", "rb-jtf"], ...] = ("cmf",)  # Fitted once for each fold.
    member_epochs: PositiveInt = 12
    folds: int = Field(5, ge=2, le=50)
    neighbours: NonNegativeInt = Field(48, le=512)  # The length of the vectors of similarity.
    text: bool = True
    waves: NonNegativeInt = Field(64, le=4096)  # Random Fourier features of the inputs.
    penalty: PositiveFloat = 1500.0
    head_rows: PositiveInt = 400_000  # Enough reviews for the head's few hundred weights.
    # aae-RS's share of a prediction, until the validation rows set it. 0 leaves aae-RS out.
    blend: float = Field(0.35, ge=0, le=1)

    @field_validator("members", mode="before")
    @classmethod
    def _split_names(cls, given: Any) -> Any:
        if isinstance(given, str):
            return given.strip("[]").replace(",", " ").split()
        return given or ()

    @property
    def network_config(self) -> AaeRsConfig:
        """The settings of the aae-RS that is blended in."""
        return AaeRsConfig(text=self.text)
