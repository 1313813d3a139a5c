"""`matinee models results`."""

import json
from typing import TYPE_CHECKING, Any

from matinee_export.errors import InputError
from matinee_workflows.cli.options import JsonOption, ModelsArgument, StoreOption
from matinee_workflows.cli.output import print_message, print_table

if TYPE_CHECKING:
    from matinee_server.results.intervals import Estimate
    from matinee_server.results.summary import Results, RowResult, TrialResult

_HEADER = ["version", "row", "users", "impressions", "watches", "rate", "95% interval"]
_VERDICTS = {
    "better": "The candidate is better.",
    "worse": "The candidate is worse.",
    "inconclusive": "The difference is not yet more than chance.",
}


def show_results(
    models: ModelsArgument, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Show how often impressions led to watches, and whether the version on trial is better."""
    from matinee_export.repository.model_repository import ModelRepository
    from matinee_server.results.summary import compute_results
    from matinee_server.store import open_store

    repository = ModelRepository(models)
    repository.require_versions()
    if not (opened := open_store(repository, store, create=False)):
        raise InputError(f"{repository} has no feedback store, and so no impressions")
    with opened:
        results = compute_results(opened, repository.read_pointer())
    if as_json:
        print(json.dumps(_describe_results(results), indent=2))
        return
    if results.rows:
        print_table(_HEADER, map(_format_row, results.rows))
    else:
        print_message("There are no impressions: call RecordImpressions with each list you show.")
    if results.trial:
        _print_trial(results.trial)


def _get_row_name(result: RowResult) -> str:
    return "all" if result.row is None else result.row.name.lower().replace("_", "-")


def _format_row(result: RowResult) -> list[str]:
    counts = (f"{count:,}" for count in (result.users, result.impressions, result.watches))
    rate, interval = f"{result.rate.value:.2%}", _format_interval(result.rate, ".2%")
    return [result.version, _get_row_name(result), *counts, rate, interval]


def _format_interval(estimate: Estimate, spec: str) -> str:
    if estimate.low is None:
        return "too few users"
    return f"{estimate.low:{spec}} to {estimate.high:{spec}}"


def _print_trial(trial: TrialResult) -> None:
    difference = "no concurrent impressions yet"
    if trial.difference:
        interval = _format_interval(trial.difference, "+.2%")
        difference = f"{trial.difference.value:+.2%} (95% interval: {interval})"
    print(f"\nRate of {trial.candidate} minus that of {trial.live}: {difference}.")
    print(_VERDICTS[trial.verdict])


def _describe_results(results: Results) -> dict[str, Any]:
    def describe_estimate(name: str, estimate: Estimate | None) -> dict[str, float | None]:
        value, low, high = estimate or (None, None, None)
        return {name: value, "interval_low": low, "interval_high": high}

    rows = [
        result._asdict() | {"row": _get_row_name(result)} | describe_estimate("rate", result.rate)
        for result in results.rows
    ]
    if not (trial := results.trial):
        return {"results": rows, "trial": None}
    difference = describe_estimate("difference", trial.difference)
    return {"results": rows, "trial": trial._asdict() | difference | {"verdict": trial.verdict}}
