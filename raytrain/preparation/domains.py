"""Checking that two domains have users in common, and guessing why not."""

import numpy as np
import polars as pl

from raytrain import keys
from raytrain.errors import RaytrainError
from raytrain.preparation.repeats import Merged
from raytrain.text import DOMAINS


def require_shared_users(merged: Merged) -> None:
    if merged.shared_users:
        return
    problem = "the target and the auxiliary domain share no user"
    for domain, name in enumerate(DOMAINS):
        users = merged.some_users.filter(pl.col("domain") == domain)
        as_items = keys.mix(users["user_key"].to_numpy(), 1 - domain)
        if np.isin(as_items, merged.items["item_key"].to_numpy()).any():
            raise RaytrainError(
                f"{problem}, but users of the {name} domain are items of the other: the user and item columns of "
                "one of them are swapped. Check both with `raytrain inspect`, and name the columns with --column"
            )
    first, second = (
        merged.some_users.filter(pl.col("domain") == domain)["user"].min() for domain in (0, 1)
    )
    raise RaytrainError(
        f"{problem}: their ids look like {first!r} and {second!r}. The user and item columns may be swapped (check "
        "with `raytrain inspect`), or the files are from different sites or releases, which give users different ids"
    )
