"""Commands that put a run to use."""

from typing import Annotated

from typer import Argument, Option

import raytrain
from raytrain.cli import options
from raytrain.errors import printable
from raytrain.io.printing import frame_table

Reviews = Annotated[
    str | None, Option(metavar="FILE", help="Ratings or reviews by users who were not in training.")
]
Domain = Annotated[
    str | None, Option(help="Of --reviews, if its items' ids don't tell: target or auxiliary.")
]


def predict(
    run: options.Run,
    pairs: Annotated[str, Argument(help="A file of users and items.")],
    out: Annotated[str, Option(metavar="FILE", help="Ending in .csv or .parquet.")],
    reviews: Reviews = None,
    domain: Domain = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    overwrite: options.Replace = False,
) -> None:
    """Predict a rating for each pair of user and item."""
    found = raytrain.predict(
        run,
        pairs,
        out=out,
        reviews=reviews,
        domain=domain,
        columns=columns,
        encoding=encoding,
        overwrite=overwrite,
    )
    known = int((found["user_known"] & found["item_known"]).sum())
    print(
        f"Wrote {len(found):,} predictions to {printable(out)}; both ids were known for {known:,}"
    )


def recommend(
    run: options.Run,
    user: Annotated[str | None, Option(metavar="ID")] = None,
    all: Annotated[bool, Option("--all", help="For every user.")] = False,
    reviews: Reviews = None,
    top: Annotated[int, Option(help="Items for each user.")] = 10,
    out: Annotated[str | None, Option(metavar="FILE", help="Ending in .csv or .parquet.")] = None,
    popularity: Annotated[
        float | None, Option(help="How much the order favours much-reviewed items.")
    ] = None,
    domain: Domain = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    address: options.Address = None,
    overwrite: options.Replace = False,
) -> None:
    """List the best items that a user has not reviewed.

    Much-reviewed items get a bonus; see --popularity.
    """
    found = raytrain.recommend(
        run,
        user=user,
        all=all,
        reviews=reviews,
        top=top,
        out=out,
        popularity=popularity,
        domain=domain,
        columns=columns,
        encoding=encoding,
        address=address,
        overwrite=overwrite,
    )
    if found is None:
        print(f"Wrote {printable(out)}")
    else:
        print(frame_table(found))


def explain(
    run: options.Run,
    user: Annotated[str, Option(metavar="ID")],
    item: Annotated[str, Option(metavar="ID")],
    as_json: options.Json = False,
) -> None:
    """Show the aspects behind a prediction of rb-jtf."""
    options.show(raytrain.explain(run, user, item), as_json)
