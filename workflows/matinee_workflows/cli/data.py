"""`matinee data`: downloads MovieLens, shows how ratings are parsed, and exports the store."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from matinee_workflows.cli.options import (
    DataArgument,
    JsonOption,
    ModelsArgument,
    MoviesOption,
    StoreOption,
)
from matinee_workflows.cli.output import print_message, print_table
from matinee_workflows.cli.read_options import add_read_options

if TYPE_CHECKING:
    from matinee_training.data.options import ReadOptions

app = Typer(name="data", help="Download, inspect or export ratings.", no_args_is_help=True)


@app.command("inspect")
@add_read_options
def inspect_data(
    data: DataArgument,
    read_options: ReadOptions,
    movies: MoviesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a ratings file is parsed: its columns, scale and counts."""
    from matinee_training.data.loader import read_raw_dataset

    _, summary = read_raw_dataset(data, movies, read_options)
    if as_json:
        print(json.dumps(asdict(summary), indent=2))
    else:
        print_table(("property", "value"), summary.to_rows())
    for warning in summary.warnings:
        print_message(f"warning: {warning}")


@app.command("export")
def export_data(
    models: ModelsArgument,
    output_path: Annotated[Path, Option("--out", metavar="FILE", help="A .csv or .parquet file.")],
    store: StoreOption = None,
) -> None:
    """Write the stored feedback as a table that `train` reads."""
    from matinee_export.repository.model_repository import ModelRepository
    from matinee_workflows.maintenance.store_export import export_store

    row_count, scale = export_store(ModelRepository(models), output_path, store)
    print_message(f"Wrote {row_count:,} events to {output_path}, with ratings from {scale}.")


@app.command("fetch")
def fetch_data(
    name: Annotated[
        str, Argument(metavar="NAME", help="Such as ml-latest-small, ml-1m or ml-32m.")
    ],
    cache: Annotated[
        Path | None, Option(metavar="DIR", envvar="MATINEE_CACHE", help="The cache directory.")
    ] = None,
    mirror: Annotated[
        str | None,
        Option(metavar="URL", envvar="MATINEE_MIRROR", help="A mirror of GroupLens's site."),
    ] = None,
    force_download: Annotated[bool, Option("--again", help="Replace a cached copy.")] = False,
) -> None:
    """Download a MovieLens data set from GroupLens, and print its path."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from matinee_workflows.maintenance import download

    console = Console(stderr=True)
    bar = Progress(BarColumn(), DownloadColumn(), TimeRemainingColumn(), console=console)
    task = bar.add_task(name, total=None)

    def update_progress(received_bytes: int, total: int | None) -> None:
        bar.start()
        bar.update(task, completed=received_bytes, total=total)

    try:
        path = download.fetch_dataset(
            name,
            cache=cache,
            mirror=mirror,
            force_download=force_download,
            on_progress=update_progress,
        )
    finally:
        if bar.live.is_started:
            bar.stop()
    print_message(download.LICENSE_NOTICE)
    print(path)
