"""aae-RS: adversarial auto-encoders of ratings and reviews. Equation numbers are the paper's."""

from raytrain.models.aae_rs.model import AaeRs

__all__ = ["AaeRs"]
