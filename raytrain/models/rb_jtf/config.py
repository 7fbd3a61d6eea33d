"""The settings of RB-JTF. docs/models.md says why the defaults differ from `paper`."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from raytrain.models.base import ModelConfig, Penalty

# With `biases`, the first three components of every factor.
USER_BIAS = 0
ITEM_BIAS = 1
ASPECT_BIAS = 2


class RbJtfConfig(ModelConfig):
    """The settings of `rb-jtf`."""

    epochs: PositiveInt = 40
    rank: NonNegativeInt = Field(6, le=64)
    concern_rank: PositiveInt = Field(6, le=64)
    solver: Literal["block", "cg"] = "block"
    relaxation: float = Field(1.0, gt=0, lt=2)  # Above 1, block updates overshoot and go faster.
    biases: bool = True
    bayesian: bool = True  # Learn the penalties of users and items, starting from `penalty`.
    penalty: Penalty = 5.0
    aspect_penalty: Penalty | None = 100.0  # None: the same as `penalty`.
    domain_weight: NonNegativeFloat = 1.0  # Of the auxiliary domain; the target's is 1.
    pull: NonNegativeFloat = 10.0  # Between similar aspects of the two domains.
    calibrate: bool = True  # Learn how much of a taste carries over to a user new to the target.

    sentiment_weight: NonNegativeFloat = 0.5  # How far sentiment moves an aspect from the stars.
    aspect_weight: NonNegativeFloat = 0.1  # Of an aspect's entry, against 1 for the stars'.
    overall_share: float = Field(0.5, ge=0, le=1)  # The stars' own aspect's part of a prediction.
    concern_floor: PositiveFloat = 0.01

    # So many of a user's favourite aspects are estimated wherever a review of theirs lacks them.
    mitigation: NonNegativeInt = Field(2, le=100)
    reliability: float = Field(0.3, gt=0, lt=1)  # The most that such an estimate can have.

    @property
    def n_biases(self) -> int:
        """The number of components that come before the factors."""
        return 3 if self.biases else 0

    @property
    def user_ones(self) -> tuple[int, ...]:
        """The components of a user's row that are held at 1."""
        return (ITEM_BIAS, ASPECT_BIAS) if self.biases else ()

    @property
    def item_ones(self) -> tuple[int, ...]:
        """The components of an item's row that are held at 1."""
        return (USER_BIAS, ASPECT_BIAS) if self.biases else ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.solver == "cg" and self.bayesian:
            raise ValueError("solver=cg minimises the plain objective, so it needs bayesian=false")
        if not (self.rank or self.biases):
            raise ValueError("rank=0 leaves nothing to fit without biases")
        if not (self.aspect_weight or self.overall_share):
            raise ValueError("aspect_weight=0 leaves nothing to fit with overall_share=0")
        return self


PAPER: dict[str, Any] = {
    "epochs": 300,
    "patience": 30,
    "final_epochs": 20,
    "rank": 8,
    "concern_rank": 8,
    "solver": "cg",
    "relaxation": 1.7,
    "biases": False,
    "bayesian": False,
    "aspect_penalty": None,
    "calibrate": False,
    "aspect_weight": 1.0,
    "overall_share": 0.0,
}
