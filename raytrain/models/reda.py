"""ReDa (Zhuang et al., 2017): auto-encoders of the users' and the items' ratings, and the dot product of their codes."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from raytrain.models.aae_rs.autoencoders import Autoencoders
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.base import Tensors, dot


class RedaConfig(AutoencoderConfig):
    table_penalty: NonNegativeFloat = 1.0
    learning_rate: PositiveFloat = 0.02
    profiles: Literal[False] = False
    text: Literal[False] = False


class Reda(Autoencoders[RedaConfig]):
    Config = RedaConfig
    uses_auxiliary = False

    def add_head(self) -> tuple[str, ...]:
        return ()

    @classmethod
    def rate(cls, config: RedaConfig, weights: Tensors, user_code: Tensor, item_code: Tensor) -> Tensor:
        # Beside biases the product must be able to fall below zero, which that of two sigmoids can't.
        return dot(2 * user_code - 1, 2 * item_code - 1)
