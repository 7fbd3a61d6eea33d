"""aae-RS as its equations read, in plain dense torch: the reference for the tests, and the peer for the benchmark."""

import torch
from torch import sigmoid


class DenseAaeRs:
    """Starts from the weights of `model`, a sparse aae-RS with the paper's layout, and takes the same batches."""

    def __init__(self, model):
        shard, self.model, self.config = model.shard, model, model.config
        self.w = {
            name: value.detach().clone().requires_grad_() for name, value in model.weights.items()
        }
        low, high = shard.catalogue.scale
        self.stars = 1 + 4 * (shard.rating - low) / (high - low)
        self.ratings = torch.zeros(shard.n_users, shard.catalogue.n_items)
        self.ratings[shard.user, shard.item] = self.stars / 5
        self.n_users, self.n_items = ((self.ratings > 0).any(axis).sum() for axis in (1, 0))
        self.bags = {}
        for step in model.inputs.steps:
            offsets, words = step.batch.reviews.ragged("words")
            bag = torch.zeros(len(offsets) - 1, shard.catalogue.n_words)
            bag[torch.repeat_interleave(offsets.diff()), words] = 1
            self.bags[id(step)] = bag

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def encode(self, name, x):
        return sigmoid(
            x @ self.w[f"{name}.encoder"] + self.w[f"{name}.bias"]
        )  # Equations 1, 3 and 4.

    def decode(self, name, code):
        decoder = self.w[f"{name}.decoder"]
        return sigmoid(torch.addmm(decoder[:, -1], code, decoder[:, :-1].T))

    def adversarial(self, real, fake):  # Equation 7.
        def d(x):
            return sigmoid(
                self.linear("discriminator.2", sigmoid(self.linear("discriminator.1", x)))
            )

        return (d(real).log() + (1 - d(fake)).log()).mean()

    def descend(self, loss, prefixes, rate):
        names = [name for name in self.w if name.startswith(prefixes)]
        loss = loss + self.config.lambda2 / 2 * sum(self.w[name].square().sum() for name in names)
        gradients = torch.autograd.grad(loss, [self.w[name] for name in names])
        with torch.no_grad():
            for name, gradient in zip(names, gradients, strict=True):
                self.w[name] -= rate * gradient

    def step(self, step, noise):
        c, s, rows = self.config, self.bags[id(step)], step.batch.rows
        u, j, size = step.batch.reviews.user, step.batch.reviews.item, len(rows)
        f, g, h = (
            self.encode("user", self.ratings),
            self.encode("item", self.ratings.T),
            self.encode("review", s),
        )
        relation, losses = f[u] * g[j], {}

        def pull(h, relation):  # Equation 10.
            return (h - relation).square().sum() / 2 / (size if c.pull == "mean" else 1)

        def fooling(relation, h):
            return c.lambda1 * self.adversarial(relation + noise, h) if c.discriminator else 0

        if c.discriminator:
            losses["adversarial"] = self.adversarial(relation.detach() + noise, h.detach())
            self.descend(
                -c.lambda1 * losses["adversarial"], "discriminator", c.discriminator_rate
            )  # Equation 14.

        losses["review_reconstruction"] = ((s - self.decode("review", h)) * s).square().sum() / (
            2 * size
        )  # 2.
        losses["pull"] = pull(h, relation.detach())
        loss = (
            fooling(relation.detach(), h)
            + c.lambda3 * losses["review_reconstruction"]
            + c.lambda4 * losses["pull"]
        )
        self.descend(loss, "review", c.learning_rate)  # Equation 15.

        x, in_batch = self.ratings, torch.zeros_like(self.ratings)
        in_batch[u, j] = (len(self.stars) / size) ** 0.5  # All ones when the batch is everything.
        missed = (
            ((x - self.decode("user", f)) * x * in_batch),
            ((x - self.decode("item", g).T) * x * in_batch),
        )
        losses["user_reconstruction"] = missed[0].square().sum() / (2 * self.n_users)  # Equation 5.
        losses["item_reconstruction"] = missed[1].square().sum() / (2 * self.n_items)  # Equation 6.
        rated = (
            self.stars.mean()
            + self.linear("head.2", sigmoid(self.linear("head.1", relation)))[:, 0]
        )  # 11, 12.
        losses["prediction"] = (self.stars[rows] - rated).square().mean()  # Equation 13.
        with torch.no_grad():
            h = self.encode("review", s)
        loss = (
            fooling(relation, h) + c.lambda4 * pull(h, relation) + c.lambda5 * losses["prediction"]
        )
        loss = loss + c.lambda3 * (losses["user_reconstruction"] + losses["item_reconstruction"])
        self.descend(loss, ("user", "item", "head"), c.learning_rate)  # Equations 16 and 17.
        return losses
