"""The networks of aae-RS. Equation numbers are the paper's."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from raytrain.models.aae_rs.config import AaeRsConfig, AutoencoderConfig
from raytrain.models.aae_rs.inputs import SideInputs, profile_width
from raytrain.models.seeding import linear_init_, normal_init_
from raytrain.models.tables import Embedding, Side
from raytrain.ops.linalg import dot
from raytrain.ops.sparse import SparseMatrix

# A code in its parts: the (n, hidden) units that read the rating vector and then, if there are
# any, the (n, profile_units) that read the profile. Most uses need no copy that joins them.
Code = Sequence[Tensor]


def join(code: Code) -> Tensor:
    """Return a code as one tensor: (..., width)."""
    return code[0] if len(code) == 1 else torch.cat([*code], -1)


def other_side(side: Side) -> Side:
    """Return whose rows index the entries of this side's rating vectors."""
    return "item" if side == "user" else "user"


class RatingEncoder(nn.Module):
    """Equation 3 or 4: the code f of a user's rating vector, or g of an item's.

    Attributes:
        table: The weight of each entry of a vector. So the user encoder's is a table by item.
    """

    def __init__(self, config: AutoencoderConfig, side: Side) -> None:
        super().__init__()
        self.side = side
        self.table = Embedding(
            other_side(side), config.hidden, std=config.initial_std, stream=f"{side}.encoder"
        )
        self.bias = nn.Parameter(torch.zeros(config.width))
        self.profile: nn.Parameter | None = None
        if config.profile_units:
            self.profile = nn.Parameter(torch.zeros(profile_width(config), config.profile_units))

    def reset_parameters(self, seed: int) -> None:
        """Draw the profile's weights."""
        if self.profile is not None:
            normal_init_(self.profile, 0.2, seed, f"{self.side}.profile")

    def forward(self, products: Tensor, inputs: SideInputs) -> Code:
        """Encode n vectors, from their (n, hidden) `products` with the table."""
        return encode_ratings(products, inputs, self.bias, self.profile)


def encode_ratings(
    products: Tensor, inputs: SideInputs, bias: Tensor, profile_weight: Tensor | None
) -> Code:
    """RatingEncoder as a function, for stored weights."""
    vector_bias, profile_bias = bias.tensor_split([products.shape[1]])
    if inputs.scale is None:
        parts = [products + vector_bias]
    else:
        parts = [torch.addcmul(vector_bias, products, inputs.scale)]
    if inputs.profile is not None and profile_weight is not None:
        parts.append(torch.addmm(profile_bias, inputs.profile, profile_weight))
    return [part.sigmoid_() for part in parts]


def rating_reconstruction(code: Tensor, decoder_rows: Tensor, rating: Tensor) -> Tensor:
    """Return half of those terms of equation 5's or 6's sum that belong to n reviews.

    Args:
        code: The code of each review's user, or of its item: (n, width).
        decoder_rows: The decoder's weights for the review's entry, then its bias: (n, width + 1).
        rating: The entry, in (0, 1]: (n,).
    """
    decoded = (pad(code, (0, 1), value=1) * decoder_rows).sum(1).sigmoid()
    error = (rating - decoded) * rating
    return error.dot(error) / 2


class RatingHead(nn.Module):
    """Equations 11 and 12: a rating from the relation f * g, through one hidden layer."""

    def __init__(self, config: AaeRsConfig) -> None:
        super().__init__()
        inputs = config.profile_units if config.head_reads_profile_only else config.width
        self.hidden = nn.Linear(inputs, config.head_hidden)
        self.output = nn.Linear(config.head_hidden, 1)

    def reset_parameters(self, seed: int) -> None:
        """Draw the weights so that the output starts near zero."""
        linear_init_(self.hidden, seed, "head.1")
        linear_init_(self.output, seed, "head.2", gain=0.1)

    def named_weights(self) -> dict[str, Tensor]:
        """Return the parameters, under the names that `predict_rating` reads and runs store."""
        return {
            "head.1.weight": self.hidden.weight,
            "head.1.bias": self.hidden.bias,
            "head.2.weight": self.output.weight,
            "head.2.bias": self.output.bias,
        }


def predict_rating(
    config: AutoencoderConfig,
    head: Mapping[str, Tensor],
    user_code: Code,
    item_code: Code,
    product_weight: Tensor | float = 1.0,
) -> Tensor:
    """Return the network's output for pairs of codes, or for a grid of them."""
    output = head_output(config, head, user_code, item_code)
    if config.product:
        return centred_product(user_code, item_code) * product_weight + output
    return torch.as_tensor(output)


def centred_product(user_code: Code, item_code: Code) -> Tensor:
    """Return the dot product of the `hidden` units, each moved onto (-1, 1).

    Centred, the tables can speak only of pairs. As a second set of biases they would overfit.
    """
    return 4 * dot(user_code[0] - 0.5, item_code[0] - 0.5)


def head_output(
    config: AutoencoderConfig, head: Mapping[str, Tensor], user_code: Code, item_code: Code
) -> Tensor | float:
    """Apply a RatingHead's `named_weights`. For a model without a head, they are empty."""
    if not head:
        return 0.0
    if config.head_reads_profile_only:
        relation = user_code[1] * item_code[1]
    else:
        relation = join(user_code) * join(item_code)
    hidden_weight = head["head.1.weight"]
    hidden_bias = head["head.1.bias"]
    output_weight = head["head.2.weight"][0]
    output_bias = head["head.2.bias"]
    if config.residuals:
        # The same family of functions, around zero: it reads 4 * relation - 1, through tanh. As
        # tanh(x) is 2 * sigmoid(2 * x) - 1, both changes fold into the small weights.
        hidden_bias = 2 * (hidden_bias - hidden_weight.sum(1))
        hidden_weight = 8 * hidden_weight
        output_bias = output_bias - output_weight.sum()
        output_weight = 2 * output_weight
    return linear(relation, hidden_weight, hidden_bias).sigmoid_() @ output_weight + output_bias


class RatingPredictor(nn.Module):
    """All that a prediction depends on: the two encoders, and a head if the model has one."""

    def __init__(self, config: AutoencoderConfig, head: RatingHead | None) -> None:
        super().__init__()
        self.config = config
        self.user_encoder = RatingEncoder(config, "user")
        self.item_encoder = RatingEncoder(config, "item")
        self.head = head

    def reset_parameters(self, seed: int) -> None:
        """Draw the dense weights. The tables draw their own."""
        self.user_encoder.reset_parameters(seed)
        self.item_encoder.reset_parameters(seed)
        if self.head is not None:
            self.head.reset_parameters(seed)

    def head_weights(self) -> dict[str, Tensor]:
        """Return the head's `named_weights`, or nothing."""
        return {} if self.head is None else self.head.named_weights()

    def forward(self, user_code: Code, item_code: Code) -> Tensor:
        """Return the output for n pairs of codes: (n,)."""
        return predict_rating(self.config, self.head_weights(), user_code, item_code)


class ReviewAutoencoder(nn.Module):
    """Equations 1 and 2: the code h of a review's binary bag of words."""

    def __init__(self, n_words: int, width: int) -> None:
        super().__init__()
        self.encoder = nn.Parameter(torch.zeros(n_words, width))
        self.decoder = nn.Parameter(torch.zeros(n_words, width + 1))  # The last column is its bias.
        self.bias = nn.Parameter(torch.zeros(width))

    def reset_parameters(self, seed: int, std: float) -> None:
        """Draw the encoder's and the decoder's weights."""
        normal_init_(self.encoder, std, seed, "review.encoder")
        normal_init_(self.decoder, std, seed, "review.decoder")

    def forward(self, words: SparseMatrix) -> Tensor:
        """Encode reviews x words: (n, width)."""
        return (words @ self.encoder + self.bias).sigmoid_()

    def reconstruction(self, words: SparseMatrix, code: Tensor) -> Tensor:
        """Return half of equation 2's sum, which runs over the words that each review has."""
        negated = pad(-code, (0, 1), value=-1)
        error = words.sddmm(negated, self.decoder).sigmoid()  # 1 - sigmoid(x) is sigmoid(-x).
        return error.dot(error) / 2


class Discriminator(nn.Module):
    """D of equation 7, which tells a noisy relation f * g from a review's code h."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, hidden)
        self.output = nn.Linear(hidden, 1)

    def reset_parameters(self, seed: int) -> None:
        """Draw the weights."""
        linear_init_(self.hidden, seed, "discriminator.1")
        linear_init_(self.output, seed, "discriminator.2")

    def forward(self, codes: Tensor) -> Tensor:
        """Return the logit that each of (n, width) codes is a relation: (n,)."""
        logits: Tensor = self.output(self.hidden(codes).sigmoid_())
        return logits[:, 0]
