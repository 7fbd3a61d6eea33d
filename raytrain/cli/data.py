"""Commands that get reviews ready."""

from typing import Annotated, Any

from typer import Argument, Option

import raytrain
from raytrain.cli import options as o


def fetch(
    name: Annotated[str, Argument(help="Such as amazon2023/Video_Games.")],
    cache: Annotated[str | None, Option(help="Where downloads are kept.")] = None,
    mirror: Annotated[str | None, Option(help="Another host with the same paths.")] = None,
) -> None:
    """Download a public dump, and print its path."""
    print(raytrain.fetch(name, cache=cache, mirror=mirror))


def inspect(
    files: o.Files,
    columns: o.Columns = None,
    where: o.Where = None,
    business: o.Business = None,
    time_format: o.TimeFormat = None,
    encoding: o.Encoding = None,
    as_json: o.Json = False,
) -> None:
    """Show what is in review files."""
    o.show(
        raytrain.inspect(
            files,
            columns=columns,
            where=where,
            business=business,
            time_format=time_format,
            encoding=encoding,
        ),
        as_json,
    )


def prepare(
    files: o.Files,
    out: o.Out,
    auxiliary: Annotated[
        list[str] | None, Option(metavar="FILE", help="Reviews of a second domain.")
    ] = None,
    core: Annotated[
        int | None, Option(metavar="K", help="Keep users and items with K reviews or more.")
    ] = None,
    split: Annotated[str, Option(help="random, time, cold or column:NAME.")] = "random",
    train_share: Annotated[
        float, Option(help="Of the rows, for training and validation together.")
    ] = 0.8,
    seed: o.Seed = 0,
    columns: o.Columns = None,
    where: o.Where = None,
    auxiliary_where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="The second domain's rows.")
    ] = None,
    business: o.Business = None,
    time_format: o.TimeFormat = None,
    encoding: o.Encoding = None,
    vocabulary: Annotated[int, Option(help="The most words to keep.")] = 10_000,
    aspects: Annotated[
        str, Option(help="auto, mined, off, or a file that lists aspects.")
    ] = "auto",
    max_aspects: Annotated[int, Option(help="The most aspects to keep in a domain.")] = 40,
    embedding_model: Annotated[
        str | None, Option(help="A sentence-embedding model to compare aspects with.")
    ] = None,
    buckets: Annotated[
        int | None, Option(help="Groups of users; the most workers that can train.")
    ] = None,
    address: o.Address = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Turn review files into DATA for training."""
    print(raytrain.prepare(**dict[str, Any](locals(), auxiliary=auxiliary or ())))
