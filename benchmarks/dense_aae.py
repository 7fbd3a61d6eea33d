"""aae-RS as its equations read, in plain dense torch: the tests' reference, and a peer in speed."""

import torch
from torch import sigmoid


def named_weights(model):
    """Return a sparse aae-RS's own parameters, under the names that DenseAaeRs gives them."""
    predictor = model.predictor
    weights = {
        "user.encoder": predictor.user_encoder.table.weight,
        "user.bias": predictor.user_encoder.bias,
        "user.decoder": model.user_decoder.weight,
        "item.encoder": predictor.item_encoder.table.weight,
        "item.bias": predictor.item_encoder.bias,
        "item.decoder": model.item_decoder.weight,
    }
    weights |= model.review_autoencoder.named_parameters("review")
    weights |= model.discriminator.named_parameters("discriminator")
    weights |= predictor.head.named_parameters("head")
    return weights


class DenseAaeRs:
    """Starts from the weights of a sparse aae-RS with the paper's layout, and takes its batches."""

    def __init__(self, model):
        train = model.data.train
        self.config = model.config
        self.weights = {
            name: value.detach().clone().requires_grad_()
            for name, value in named_weights(model).items()
        }
        low, high = train.info.scale
        self.stars = 1 + 4 * (train.rating - low) / (high - low)
        self.ratings = torch.zeros(train.n_users, train.n_items)
        self.ratings[train.user, train.item] = self.stars / 5
        self.n_users = (self.ratings > 0).any(1).sum()
        self.n_items = (self.ratings > 0).any(0).sum()
        self.bags = {}
        for batch in model.batches:
            offsets, words = batch.reviews.list_column("words")
            bag = torch.zeros(len(batch.reviews), train.info.n_words)
            bag[torch.repeat_interleave(offsets.diff()), words] = 1
            self.bags[batch] = bag

    def mlp(self, name, x):
        """Apply the head or the discriminator, up to its last activation."""
        w = self.weights
        hidden = sigmoid(x @ w[f"{name}.hidden.weight"].T + w[f"{name}.hidden.bias"])
        return (hidden @ w[f"{name}.output.weight"].T + w[f"{name}.output.bias"])[:, 0]

    def encode(self, name, x):
        """Equations 1, 3 and 4."""
        return sigmoid(x @ self.weights[f"{name}.encoder"] + self.weights[f"{name}.bias"])

    def decode(self, name, code):
        """The decoder's last column is its bias."""
        decoder = self.weights[f"{name}.decoder"]
        return sigmoid(torch.addmm(decoder[:, -1], code, decoder[:, :-1].T))

    def adversarial(self, real, fake):
        """Equation 7."""
        d_real = sigmoid(self.mlp("discriminator", real))
        d_fake = sigmoid(self.mlp("discriminator", fake))
        return (d_real.log() + (1 - d_fake).log()).mean()

    def descend(self, loss, prefixes, rate):
        """Take a plain gradient step, under L2, with the weights whose names start so."""
        weights = [value for name, value in self.weights.items() if name.startswith(prefixes)]
        loss = loss + self.config.lambda2 / 2 * sum(value.square().sum() for value in weights)
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for value, gradient in zip(weights, gradients, strict=True):
                value -= rate * gradient

    def step(self, batch, noise):
        """Make the three updates of section 3.5, and return the losses."""
        config = self.config
        x = self.ratings
        s = self.bags[batch]
        user = batch.reviews.user
        item = batch.reviews.item
        size = len(batch.reviews)
        f = self.encode("user", x)
        g = self.encode("item", x.T)
        h = self.encode("review", s)
        relation = f[user] * g[item]
        losses = {}

        def pull(h, relation):  # Equation 10.
            return (h - relation).square().sum() / 2 / (size if config.pull == "mean" else 1)

        def fooling(relation, h):
            if not config.discriminator:
                return 0
            return config.lambda1 * self.adversarial(relation + noise, h)

        if config.discriminator:
            losses["adversarial"] = self.adversarial(relation.detach() + noise, h.detach())
            loss = -config.lambda1 * losses["adversarial"]
            self.descend(loss, "discriminator", config.discriminator_rate)  # Equation 14.

        missed = (s - self.decode("review", h)) * s
        losses["review_reconstruction"] = missed.square().sum() / (2 * size)  # Equation 2.
        losses["pull"] = pull(h, relation.detach())
        loss = fooling(relation.detach(), h) + config.lambda4 * losses["pull"]
        loss = loss + config.lambda3 * losses["review_reconstruction"]
        self.descend(loss, "review", config.learning_rate)  # Equation 15.

        in_batch = torch.zeros_like(x)
        in_batch[user, item] = (len(self.stars) / size) ** 0.5  # 1 when the batch is everything.
        missed = (x - self.decode("user", f)) * x * in_batch
        losses["user_reconstruction"] = missed.square().sum() / (2 * self.n_users)  # Equation 5.
        missed = (x - self.decode("item", g).T) * x * in_batch
        losses["item_reconstruction"] = missed.square().sum() / (2 * self.n_items)  # Equation 6.
        rated = self.stars.mean() + self.mlp("head", relation)  # Equations 11 and 12.
        losses["prediction"] = (self.stars[batch.rows] - rated).square().mean()  # Equation 13.
        with torch.no_grad():
            h = self.encode("review", s)
        reconstruction = losses["user_reconstruction"] + losses["item_reconstruction"]
        loss = fooling(relation, h) + config.lambda4 * pull(h, relation)
        loss = loss + config.lambda3 * reconstruction + config.lambda5 * losses["prediction"]
        self.descend(loss, ("user", "item", "head"), config.learning_rate)  # Equations 16 and 17.
        return losses
