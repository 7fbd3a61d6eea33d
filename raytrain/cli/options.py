"""Options that several commands take."""

import json
from typing import Annotated, Any

from typer import Argument, Option

Run = Annotated[str, Argument(metavar="RUN", help="A folder made by `train`.")]
Data = Annotated[str, Argument(metavar="DATA", help="A folder made by `prepare`.")]
Files = Annotated[
    list[str],
    Argument(metavar="FILE...", help="Files, folders, globs or s3:// addresses of reviews."),
]
Out = Annotated[str, Option(help="The folder to make.")]
Seed = Annotated[int, Option(help="Everything random follows from it.")]
Address = Annotated[
    str | None, Option(help="A Ray cluster, such as `auto`. Default: RAY_ADDRESS, or this machine.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing or unfinished result.")]
Replace = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not an earlier result.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="ROLE=NAME", help="Such as rating=Score.")
]
Where = Annotated[list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep only these rows.")]
Business = Annotated[
    str | None, Option(metavar="FILE", help="Yelp's business file, for --where category=...")
]
TimeFormat = Annotated[str | None, Option(help="For ambiguous dates, such as %d/%m/%Y.")]
RatingScale = Annotated[
    str | None,
    Option(metavar="LOW:HIGH", help="The rating scale, such as 1:5. Other ratings are skipped."),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text files that are not UTF-8, such as cp1252.")
]


def show(result: Any, as_json: bool) -> None:
    """Print a result as text, or its `to_dict()` as JSON."""
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
