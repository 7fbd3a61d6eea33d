from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from raytrain.models.base import ModelConfig


class StackConfig(ModelConfig):
    epochs: PositiveInt = 25  # Of aae-rs. The head is solved exactly, in the first.
    members: tuple[Literal["cmf", "rb-jtf"], ...] = ("cmf",)  # Fitted once for each fold.
    member_epochs: PositiveInt = 12
    folds: int = Field(5, ge=2, le=50)
    neighbours: NonNegativeInt = Field(
        48, le=512
    )  # The size of the vectors that say who and what is alike.
    text: bool = True
    waves: NonNegativeInt = Field(64, le=4096)  # Random smooth functions of the inputs.
    penalty: PositiveFloat = 1500.0
    head_rows: PositiveInt = (
        400_000  # The head has a few hundred weights, so a sample this large is enough.
    )
    blend: float = Field(
        0.35, ge=0, le=1
    )  # aae-rs's share, before the validation rows are heard. 0 leaves it out.

    @field_validator("members", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return (
            given.strip("[]").replace(",", " ").split() if isinstance(given, str) else given or ()
        )
