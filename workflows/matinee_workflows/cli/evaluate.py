"""`matinee evaluate` and `matinee tune`."""

import json
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from matinee_training.models.registry import DEFAULT_MODEL, MODELS
from matinee_workflows.cli import options
from matinee_workflows.cli.output import print_message, print_table
from matinee_workflows.cli.read_options import add_read_options

if TYPE_CHECKING:
    from matinee_training.data.options import ReadOptions
    from matinee_training.evaluation.metrics import Estimate
    from matinee_workflows.evaluation.comparison import Evaluation

SplitOption = Annotated[
    str | None,
    Option(
        metavar="random|time|after:DATE|given:N",
        help="The train/test split. Default: a replay of the latest 20% of events; "
        "time with --folds; random without timestamps.",
    ),
]
GoodRatingOption = Annotated[
    float | None, Option(metavar="RATING", help="The minimum relevant rating. Default: 4 of 5.")
]

app = Typer()


@app.command()
@add_read_options
def evaluate(
    data: options.DataArgument,
    read_options: ReadOptions,
    movies: options.MoviesOption = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Repeat to compare: {', '.join(MODELS)}.")
    ] = None,
    assignments: options.SetOption = None,
    split: SplitOption = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="The test set; all of DATA is used to fit.")
    ] = None,
    folds: Annotated[int, Option(metavar="K", help="Cross-validation folds.")] = 1,
    good_rating: GoodRatingOption = None,
    confusion: Annotated[
        bool, Option("--confusion", help="Print confusion tables, as given:N does.")
    ] = False,
    most_users: Annotated[
        int | None, Option(metavar="N", min=1, help="Evaluate a sample of N users per fold.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write an HTML report.")
    ] = None,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "auto",
    as_json: options.JsonOption = False,
) -> None:
    """Compare models on held-out ratings with each other and with the baselines.

    --set KEY=VALUE applies to every model that has the setting; --set MODEL:KEY=VALUE to one.
    """
    from matinee_workflows.evaluation import comparison
    from matinee_workflows.progress import show_progress

    if report:
        from matinee_training.data.output_file import check_output_is_not_input
        from matinee_workflows.reporting.comparison import report_comparison
        from matinee_workflows.reporting.page import prepare_report_path

        prepare_report_path(report)
        check_output_is_not_input(report, data, movies, test)
    with show_progress() as report_progress:
        evaluation = comparison.evaluate(
            data,
            movies=movies,
            models=model or [DEFAULT_MODEL],
            settings=options.parse_assignments(assignments),
            split=split,
            test=test,
            folds=folds,
            good_rating=good_rating,
            confusion=confusion or bool(report),
            most_users=most_users,
            seed=seed,
            device=device,
            read_options=read_options,
            say=print_message,
            report=report_progress,
        )
    if as_json:
        print(json.dumps(asdict(evaluation), indent=2))
    else:
        _print_metrics(evaluation)
        if confusion or not report or evaluation.split.startswith("given:"):
            _print_confusion(evaluation)
    if report:
        report_comparison(evaluation, report)
        print_message(f"Wrote {report}")


@app.command()
@add_read_options
def tune(
    data: options.DataArgument,
    read_options: ReadOptions,
    movies: options.MoviesOption = None,
    model: Annotated[str, Option(metavar="NAME", help=", ".join(MODELS))] = DEFAULT_MODEL,
    assignments: options.SetOption = None,
    trials: Annotated[
        int, Option(metavar="N", min=1, help="Total trials, including a resumed study's.")
    ] = 30,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Default: rmse for a rating model, otherwise ndcg.")
    ] = None,
    split: SplitOption = None,
    good_rating: GoodRatingOption = None,
    storage: Annotated[
        str | None, Option(metavar="URL", help="Persist the study, as in sqlite:///tuning.db.")
    ] = None,
    study: Annotated[
        str | None, Option(metavar="NAME", help="The study's name. Default: the model's.")
    ] = None,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "auto",
    as_json: options.JsonOption = False,
) -> None:
    """Search a model's hyperparameters, and print the best as options for `train`.

    Settings specified with --set are fixed.
    """
    from matinee_training.evaluation.metrics import METRICS
    from matinee_workflows.evaluation import tuning
    from matinee_workflows.progress import show_progress
    from matinee_workflows.training.settings import format_model_options

    with show_progress() as report:
        result = tuning.tune(
            data,
            movies=movies,
            model=model,
            settings=options.parse_assignments(assignments),
            trials=trials,
            metric=metric,
            split=split,
            good_rating=good_rating,
            storage=storage,
            study=study,
            seed=seed,
            device=device,
            read_options=read_options,
            say=print_message,
            report=report,
        )
    print_message(
        f"Validation {METRICS[result.metric].title} after {result.trials} trials "
        f"({result.pruned} pruned): best {result.best:.4f}, defaults {result.default:.4f}"
        + ("" if result.trending is None else f", trending {result.trending:.4f}")
    )
    arguments = format_model_options(model, result.settings)
    print(json.dumps(asdict(result), indent=2) if as_json else arguments)


def _print_metrics(evaluation: Evaluation) -> None:
    from matinee_training.evaluation.metrics import METRICS

    rows = evaluation.group_by_metric()
    folds = f" in {evaluation.folds} folds" if evaluation.folds > 1 else ""
    threshold = evaluation.good_rating
    relevant = "Every event" if threshold is None else f"A rating of {threshold:g} or more"
    watch_note = "" if threshold is None else " So is a watch without a rating."
    print(
        f"Test set ({evaluation.split}{folds}): {evaluation.test_events:,} events of "
        f"{evaluation.test_users:,} users. {relevant} is relevant.{watch_note}"
    )
    if evaluation.split.startswith("after:"):
        print("The test events were replayed: each step was predicted, and then recorded.")
    cells = [
        (METRICS[name].title, *(_format_estimate(row.get(model)) for model in evaluation.models))
        for name, row in rows.items()
    ]
    print_table(("", *evaluation.models), cells)
    baseline_note = " popular predicts the mean rating." if "rmse" in rows else ""
    print(f"± is a 95% confidence interval over users.{baseline_note}")


def _format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:.4f}"
    margin = max(estimate.high - estimate.value, estimate.value - estimate.low)
    return f"{estimate.value:.4f} ±{margin:.4f}"


def _print_confusion(evaluation: Evaluation) -> None:
    formats = ("d", ".2f", ".2f", ".2f", ".2f", ".4f", ".4f", ".4f")
    for model, result in evaluation.models.items():
        if result.confusion:
            print(f"\n{model}, mean per user:")
            print_table(
                ("top", "TP", "FP", "FN", "TN", "precision", "recall", "FPR"),
                (list(map(format, astuple(row), formats, strict=True)) for row in result.confusion),
            )
