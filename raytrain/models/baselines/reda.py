"""ReDa (Zhuang et al., 2017): auto-encoders of users' and items' ratings, and the dot product of their codes."""

from typing import Literal

from pydantic import NonNegativeFloat

from raytrain.models.aae_rs.autoencoders import Autoencoders
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.base import Units


class RedaConfig(AutoencoderConfig):
    hidden: Units = 20
    table_penalty: NonNegativeFloat = 1.0
    profile_units: Literal[0] = 0
    product: Literal[True] = True
    text: Literal[False] = False


class Reda(Autoencoders[RedaConfig]):
    Config = RedaConfig
    uses_auxiliary = False
