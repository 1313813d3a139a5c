"""`matinee catalog`: changes the served catalog without retraining."""

import json
from time import monotonic
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from matinee_workflows.cli.options import JsonOption, ModelsArgument, StoreOption
from matinee_workflows.cli.output import print_message
from matinee_workflows.cli.read_options import add_movie_options

if TYPE_CHECKING:
    from matinee_training.data.options import ReadOptions

_PROGRESS_SECONDS = 10
_EXAMPLE_COUNT = 3

app = Typer(name="catalog", help="Change the served catalog without retraining.")


@app.command()
@add_movie_options
def sync(
    models: ModelsArgument,
    file: Annotated[str, Argument(metavar="FILE", help="A movies file, as for `train --movies`.")],
    read_options: ReadOptions,
    delete_missing: Annotated[
        bool, Option("--delete-missing", help="Also delete the movies that FILE lacks.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Report the differences only.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the served catalog match FILE. A field that FILE has no column for is kept."""
    from matinee_export.repository.model_repository import ModelRepository
    from matinee_training.data.loader import read_catalog
    from matinee_workflows.maintenance.catalog_sync import sync_catalog

    movies = read_catalog(file, read_options)
    for warning in movies.warnings:
        print_message(f"warning: {warning}")
    if movies.mapping and (ignored_columns := movies.mapping.ignored_columns):
        print_message(f"warning: these columns are ignored: {', '.join(ignored_columns)}")
    report_time = monotonic()

    def report_progress(done: int, total: int) -> None:
        nonlocal report_time
        if monotonic() - report_time >= _PROGRESS_SECONDS:
            report_time = monotonic()
            print_message(f"{done / total:.0%} written")

    difference = sync_catalog(
        ModelRepository(models),
        movies,
        store,
        delete_missing=delete_missing,
        dry_run=dry_run,
        report_progress=report_progress,
    )
    groups = {
        "added": difference.added,
        "changed": difference.changed,
        "deleted": difference.missing if delete_missing else [],
        "missing": [] if delete_missing else difference.missing,
    }
    if as_json:
        print(
            json.dumps(groups | {"unchanged_count": difference.unchanged_count, "dry_run": dry_run})
        )
        return
    for name, movie_ids in groups.items():
        if movie_ids:
            examples = ", ".join(map(repr, movie_ids[:_EXAMPLE_COUNT]))
            print(f"{name}: {len(movie_ids):,}, such as {examples}")
    print(f"unchanged: {difference.unchanged_count:,}")
    if groups["missing"]:
        print_message("The movies that the file lacks are kept; --delete-missing deletes them.")
    if dry_run:
        print_message("This was a dry run: nothing was written.")
