"""`matinee train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from matinee_training.models.registry import DEFAULT_MODEL, MODELS
from matinee_workflows.cli import options
from matinee_workflows.cli.output import print_message, print_table
from matinee_workflows.cli.read_options import add_read_options

if TYPE_CHECKING:
    from matinee_export.format.manifest import Manifest
    from matinee_training.data.options import ReadOptions

EXIT_NOT_PROMOTED = 3

_DATA_HELP = (
    "Ratings: a file, directory, zip, glob, URL, or database URL. Default: the store alone."
)
_MODEL_HELP = (
    f"{', '.join(MODELS)}. A named model starts from its default settings. "
    f"Default: the live version's model and settings, or else {DEFAULT_MODEL}."
)

app = Typer()


@app.command()
@add_read_options
def train(
    out: Annotated[str, Option(metavar="MODELS", help="The model repository to write to.")],
    read_options: ReadOptions,
    data: Annotated[str | None, Argument(metavar="[DATA]", help=_DATA_HELP)] = None,
    movies: options.MoviesOption = None,
    model: Annotated[str | None, Option(metavar="NAME", help=_MODEL_HELP)] = None,
    assignments: options.SetOption = None,
    seed: options.SeedOption = 0,
    device: options.DeviceOption = "auto",
    store: options.StoreOption = None,
    promote: Annotated[bool, Option(help="Make the new version live.")] = True,
    outcome: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the outcome as JSON; torchrun hides the exit status."),
    ] = None,
) -> None:
    """Train a model on ratings and stored feedback, and publish it as a new version.

    Without --model, --movies or --scale, those of the live version are kept.
    """
    from matinee_training.data.output_file import check_output_is_not_input
    from matinee_workflows.progress import show_progress
    from matinee_workflows.training import pipeline
    from matinee_workflows.training.outcome import record_outcome
    from matinee_workflows.training.promotion_checks import NotPromotedError

    if outcome:
        check_output_is_not_input(outcome, data, movies)
    try:
        with record_outcome(outcome) as write_outcome, show_progress() as report:
            manifest = pipeline.train(
                data,
                out,
                movies=movies,
                model=model,
                settings=options.parse_assignments(assignments),
                seed=seed,
                device=device,
                store=store,
                promote=promote,
                read_options=read_options,
                say=print_message,
                report=report,
            )
            if manifest:
                write_outcome("promoted" if promote else "written", manifest.name)
    except NotPromotedError as error:
        print_validation(error.manifest)
        print_message(f"{error}. To override: matinee models promote {out} {error.manifest.name}")
        raise Exit(EXIT_NOT_PROMOTED) from None
    if manifest:
        print_validation(manifest)
        print(f"Version {manifest.name} is {'live' if promote else 'written, but not live'}.")


def print_validation(manifest: Manifest) -> None:
    from matinee_training.evaluation.metrics import METRICS
    from matinee_workflows.training.validation import TRENDING_NDCG

    if not (validation := manifest.training.validation):
        print_message("The model was not validated: there are too few events for a validation set.")
        return
    print_table(
        (f"validation ({validation.split})", manifest.training.model, "baseline"),
        (
            (METRICS[name].title, f"{value:.4f}", f"{validation.baseline[name]:.4f}")
            for name, value in validation.model.items()
            if name in ("rmse", "mae", "ndcg", "recall") and name in validation.baseline
        ),
    )
    if (trending := validation.baseline.get(TRENDING_NDCG)) is not None:
        print(
            f"The baseline is popular. Trending has an {METRICS['ndcg'].title} of {trending:.4f}."
        )
