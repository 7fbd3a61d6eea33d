"""Commands that put a run to use."""

from typing import Annotated

from typer import Argument, Option

import raytrain
from raytrain.cli import options as o
from raytrain.io.printing import table

Reviews = Annotated[
    str | None, Option(metavar="FILE", help="Ratings or reviews by users who were not in training.")
]
Domain = Annotated[
    str | None, Option(help="Of --reviews, if its items' ids don't tell: target or auxiliary.")
]


def predict(
    run: o.Run,
    pairs: Annotated[str, Argument(help="A file of users and items.")],
    out: Annotated[str, Option(metavar="FILE", help="Ending in .csv or .parquet.")],
    reviews: Reviews = None,
    domain: Domain = None,
    columns: o.Columns = None,
    overwrite: o.Replace = False,
) -> None:
    """Predict a rating for each pair of user and item."""
    found = raytrain.predict(**locals())
    known = int((found["user_known"] & found["item_known"]).sum())
    print(f"Wrote {len(found):,} predictions to {out}; both ids were known for {known:,}")


def recommend(
    run: o.Run,
    user: Annotated[str | None, Option(metavar="ID")] = None,
    all: Annotated[bool, Option("--all", help="For every user.")] = False,
    reviews: Reviews = None,
    top: Annotated[int, Option(help="Items for each user.")] = 10,
    out: Annotated[str | None, Option(metavar="FILE", help="Ending in .csv or .parquet.")] = None,
    popularity: Annotated[
        float | None, Option(help="How much the order favours much-reviewed items.")
    ] = None,
    domain: Domain = None,
    columns: o.Columns = None,
    address: o.Address = None,
    overwrite: o.Replace = False,
) -> None:
    """List the best items that a user has not reviewed. Much-reviewed items get a bonus; see --popularity."""
    found = raytrain.recommend(**locals())
    print(
        f"Wrote {out}"
        if found is None
        else table(list(found), found.itertuples(index=False), digits=3)
    )


def explain(
    run: o.Run,
    user: Annotated[str, Option(metavar="ID")],
    item: Annotated[str, Option(metavar="ID")],
    as_json: o.Json = False,
) -> None:
    """Show the aspects behind a prediction of rb-jtf."""
    o.show(raytrain.explain(run, user, item), as_json)
