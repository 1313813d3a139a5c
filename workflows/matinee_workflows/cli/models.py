"""`matinee models`: manages the versions in a model repository."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from matinee_workflows.cli.options import JsonOption, ModelsArgument, StoreOption
from matinee_workflows.cli.output import print_message, print_table
from matinee_workflows.cli.results import show_results

if TYPE_CHECKING:
    from matinee_export.repository.model_repository import ModelRepository, Pointer, VersionCheck

app = Typer(name="models", help="List, promote, roll back, measure and prune versions.")
app.command("results")(show_results)


@app.command("list")
def list_versions(models: ModelsArgument, as_json: JsonOption = False) -> None:
    """Show the versions, oldest first."""
    from matinee_export.repository.model_repository import DamagedRecordError, Pointer

    repository = _open_repository(models)
    try:
        pointer = repository.read_pointer()
    except DamagedRecordError:
        _print_versions(repository, Pointer(), as_json)  # The repair needs one of these names.
        raise
    _print_versions(repository, pointer, as_json)


@app.command()
def promote(
    models: ModelsArgument,
    version: Annotated[
        str | None, Argument(help="Default: the candidate, or else the newest unmarked version.")
    ] = None,
    share: Annotated[
        float | None, Option(help="The percentage of users in the trial; 0 ends the trial.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Check that a version serves, then make it live or start a trial (an A/B test) with it."""
    from matinee_workflows.training.movies_file import record_file_changes

    repository = _open_repository(models)
    record_file_changes(repository, None, store)
    pointer = repository.promote(version, share, _create_serving_check(repository, store))
    for name in filter(None, (pointer.live, pointer.candidate)):
        record_file_changes(repository, name, store)
    _print_pointer(pointer)


@app.command()
def rollback(models: ModelsArgument, store: StoreOption = None) -> None:
    """End the trial if there is one; otherwise restore the previous live version, if it serves."""
    from matinee_workflows.training.movies_file import record_file_changes

    repository = _open_repository(models)
    # First, so that the older version never serves labels that a restore brought back.
    record_file_changes(repository, None, store)
    _print_pointer(repository.rollback(_create_serving_check(repository, store)))


@app.command()
def prune(
    models: ModelsArgument,
    keep: Annotated[
        int, Option(min=0, help="Versions to keep besides the live and the candidate.")
    ] = 2,
    store: StoreOption = None,
) -> None:
    """Remove old versions if the live one serves, and warn of deleted users in the rest."""
    from matinee_workflows.maintenance import pruning

    pruned = pruning.prune_versions(_open_repository(models), keep, store)
    for name in pruned.removed_versions:
        print(f"removed {name}")
    if not pruned.removed_versions:
        print_message("nothing to remove")
    for name, count in pruned.deleted_user_counts.items():
        print_message(
            f"version {name} still contains {count:,} deleted user{'s' * (count > 1)}: "
            "retrain, then prune with --keep 0"
        )
    for name, cause in pruned.count_errors.items():
        print_message(f"warning: version {name} was not checked for deleted users: {cause}")


def _open_repository(models: str) -> ModelRepository:
    from matinee_export.repository.model_repository import ModelRepository

    return ModelRepository(models)


def _create_serving_check(repository: ModelRepository, store_url: str | None) -> VersionCheck:
    from matinee_workflows.maintenance.serving_check import check_version_serves

    return partial(check_version_serves, repository, store_url)


def _print_versions(repository: ModelRepository, pointer: Pointer, as_json: bool) -> None:
    rows = [_describe_version(repository, pointer, name) for name in repository.require_versions()]
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(
            list(rows[0]), [[_format_cell(value) for value in row.values()] for row in rows]
        )


def _print_pointer(pointer: Pointer) -> None:
    print(f"live: {pointer.live}")
    if pointer.candidate:
        print(f"on trial: {pointer.candidate}, with {pointer.share:g}% of the users")


def _describe_version(repository: ModelRepository, pointer: Pointer, name: str) -> dict[str, Any]:
    from matinee_export.errors import VersionError

    statuses = dict.fromkeys(pointer.previous[-1:], "previous")
    status = (statuses | {pointer.live: "live", pointer.candidate: "trial"}).get(name)
    row = {"version": name, "status": status, "share": pointer.share if status == "trial" else None}
    row["mark"] = repository.read_mark(name)
    row |= dict.fromkeys(["model", "users", "movies", "events", "rmse", "ndcg"])
    try:
        manifest = repository.read_manifest(name)
    except VersionError as error:
        print_message(f"warning: {error}")
        return row
    metrics = manifest.training.validation.model if manifest.training.validation else {}
    return row | {
        "model": manifest.training.model,
        "users": manifest.user_count,
        "movies": manifest.movie_count,
        "events": manifest.event_count,
        "rmse": metrics.get("rmse"),
        "ndcg": metrics.get("ndcg"),
    }


def _format_cell(value: str | float | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else value or ""
