"""Commands that get reviews ready."""

from typing import Annotated

from typer import Argument, Option

import raytrain
from raytrain.cli import options


def fetch(
    name: Annotated[str, Argument(help="Such as amazon2023/Video_Games.")],
    cache: Annotated[str | None, Option(help="Where downloads are kept.")] = None,
    mirror: Annotated[str | None, Option(help="Another host with the same paths.")] = None,
) -> None:
    """Download a public dump, and print its path."""
    print(raytrain.fetch(name, cache=cache, mirror=mirror))


def inspect(
    files: options.Files,
    columns: options.Columns = None,
    where: options.Where = None,
    business: options.Business = None,
    time_format: options.TimeFormat = None,
    encoding: options.Encoding = None,
    scale: options.RatingScale = None,
    address: options.Address = None,
    as_json: options.Json = False,
) -> None:
    """Show what is in review files."""
    inspection = raytrain.inspect(
        files,
        columns=columns,
        where=where,
        business=business,
        time_format=time_format,
        encoding=encoding,
        scale=scale,
        address=address,
    )
    options.show(inspection, as_json)


def prepare(
    files: options.Files,
    out: options.Out,
    valid: Annotated[
        list[str] | None, Option(metavar="FILE", help="The validation part of your own split.")
    ] = None,
    test: Annotated[
        list[str] | None, Option(metavar="FILE", help="The test part of your own split.")
    ] = None,
    auxiliary: Annotated[
        list[str] | None, Option(metavar="FILE", help="Reviews of a second domain.")
    ] = None,
    core: Annotated[
        int | None, Option(metavar="K", help="Keep users and items with K reviews or more.")
    ] = None,
    split: Annotated[
        str | None,
        Option(help="random, time, cold, files or column:NAME. Default: its own, or random."),
    ] = None,
    train_share: Annotated[
        float, Option(help="Of the rows, for training and validation together.")
    ] = 0.8,
    seed: options.Seed = 0,
    scale: options.RatingScale = None,
    auxiliary_scale: Annotated[
        str | None, Option(metavar="LOW:HIGH", help="The second domain's rating scale.")
    ] = None,
    columns: options.Columns = None,
    where: options.Where = None,
    auxiliary_where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="The second domain's rows.")
    ] = None,
    business: options.Business = None,
    time_format: options.TimeFormat = None,
    encoding: options.Encoding = None,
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
    address: options.Address = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn review files into DATA for training."""
    summary = raytrain.prepare(
        files,
        out,
        valid=valid or (),
        test=test or (),
        auxiliary=auxiliary or (),
        core=core,
        split=split,
        train_share=train_share,
        seed=seed,
        scale=scale,
        auxiliary_scale=auxiliary_scale,
        columns=columns,
        where=where,
        auxiliary_where=auxiliary_where,
        business=business,
        time_format=time_format,
        encoding=encoding,
        vocabulary=vocabulary,
        aspects=aspects,
        max_aspects=max_aspects,
        embedding_model=embedding_model,
        buckets=buckets,
        address=address,
        overwrite=overwrite,
    )
    print(summary)
