"""What two domains must have in common, and guessing why they don't."""

import numpy as np
import polars as pl

from raytrain.data.prepare.population import UsersAndItems
from raytrain.data.prepare.work import AUXILIARY, TARGET
from raytrain.errors import RaytrainError, argument, command
from raytrain.ops import keys
from raytrain.text import DOMAINS


def check_domains(population: UsersAndItems, also_in_target: int) -> None:
    """Refuse two domains unless some user has a review of their own in each."""
    if population.shared_users:
        return
    if also_in_target:
        what = "all the reviews of the auxiliary domain"
        if population.reviews(AUXILIARY):
            what = "all the auxiliary reviews by the target domain's users"
        raise RaytrainError(
            f"{what} ({also_in_target:,}) are also in the target domain, so training on "
            "them would give away its test rows. Use other reviews, or take two domains from one "
            f"file with {argument('where')} and {argument('auxiliary_where')} that don't overlap"
        )

    problem = "the target and the auxiliary domain share no user"
    item_keys = population.items["item_key"].to_numpy()
    examples = []
    for domain, other in ((TARGET, AUXILIARY), (AUXILIARY, TARGET)):
        users = population.some_users.filter(pl.col("domain") == domain)
        examples.append(repr(users["user"].min()))
        as_items_of_other = keys.mix(users["user_key"].to_numpy(), other)
        if np.isin(as_items_of_other, item_keys).any():
            raise RaytrainError(
                f"{problem}, but users of the {DOMAINS[domain]} domain are items of the other: "
                "the user and item columns of one of them are swapped. Check both with "
                f"{command('inspect')}, and name the columns with {argument('columns')}"
            )
    raise RaytrainError(
        f"{problem}: their ids look like {' and '.join(examples)}. The user and item columns may "
        f"be swapped (check with {command('inspect')}), or the files are from different sites or "
        "releases, which give users different ids"
    )
