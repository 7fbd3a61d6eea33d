"""Scoring from the stored codes of the users and the items."""

from torch import Tensor

from raytrain.data.shard import Shard
from raytrain.io.weights import Tensors, Weights
from raytrain.models.aae_rs.config import AutoencoderConfig
from raytrain.models.aae_rs.inputs import new_user_inputs
from raytrain.models.aae_rs.network import Code, encode_ratings, join, predict_rating
from raytrain.models.scorer import Scorer


class AutoencoderScorer(Scorer[AutoencoderConfig]):
    """The scorer of aae-RS and ReDa. Only a new user's rating vector has to be encoded."""

    def __init__(self, config: AutoencoderConfig, weights: Weights) -> None:
        super().__init__(config, weights)
        self.head = {name: weights[name] for name in weights if name.startswith("head.")}

    def codes(self, users: Tensor, items: Tensor) -> tuple[Code, Code]:
        """Look up the codes f and g."""
        user_code = self.weights["user_code"][users]
        item_code = self.weights["item_code"][items]
        if not self.config.profile_units:
            return [user_code], [item_code]
        boundary = [self.config.hidden]
        return user_code.tensor_split(boundary, -1), item_code.tensor_split(boundary, -1)

    def offsets(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the ratings that the network's output is added to."""
        return self.weights["user_offset"][users] + self.weights["item_offset"][items]

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Return ratings."""
        codes = self.codes(users, items)
        output = predict_rating(self.config, self.head, *codes, self.weights["trust"])
        return self.offsets(users, items) + self.weights["unit"] * output

    def fold_in(self, reviews: Shard) -> Tensors:
        """Encode the new users' rating vectors."""
        weights = self.weights
        vectors, side_inputs, offset = new_user_inputs(self.config, weights, reviews)
        products = vectors @ weights["user.encoder"]
        code = encode_ratings(
            products, side_inputs, weights["user.bias"], weights.get("user.profile")
        )
        return {"user_code": join(code), "user_offset": offset}
