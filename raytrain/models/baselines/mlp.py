"""The small network of ConvMF- and EMCDR."""

import torch
from torch import Tensor, nn

from raytrain.models.seeding import linear_init_


class Mlp(nn.Module):
    """One hidden layer of tanh units."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.second = nn.Linear(hidden, outputs)

    def reset_parameters(self, seed: int, first_gain: float = 1.0) -> None:
        """Draw the weights so that the outputs start near zero."""
        linear_init_(self.first, seed, "first", first_gain)
        linear_init_(self.second, seed, "second", gain=0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (n, inputs) to (n, outputs)."""
        outputs: Tensor = self.second(self.first(inputs).tanh())
        return outputs

    def adam(self, learning_rate: float, weight_decay: float) -> torch.optim.Adam:
        """Return the network's optimiser."""
        return torch.optim.Adam(
            self.parameters(), learning_rate, (0.9, 0.99), weight_decay=weight_decay, fused=True
        )
