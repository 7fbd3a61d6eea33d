"""ReDa (Zhuang et al., 2017): auto-encoders of users' and items' ratings, and a dot product."""

from typing import Literal

from pydantic import NonNegativeFloat

from raytrain.models.aae_rs.autoencoders import RatingAutoencoders
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.base import Units


class RedaConfig(AutoencoderConfig):
    """The settings of `reda`: those of aae-RS's rating side, without profiles or text."""

    hidden: Units = 20
    table_penalty: NonNegativeFloat = 1.0
    profile_units: Literal[0] = 0
    product: Literal[True] = True
    text: Literal[False] = False


class Reda(RatingAutoencoders[RedaConfig]):
    """aae-RS's two rating auto-encoders, with no head."""

    Config = RedaConfig
    uses_auxiliary = False
