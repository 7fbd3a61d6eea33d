"""RB-JTF: joint CP factorisation of two domains' user x item x aspect tensors."""

from raytrain.models.rb_jtf.model import RbJtf

__all__ = ["RbJtf"]
