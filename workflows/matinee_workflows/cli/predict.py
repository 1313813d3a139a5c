"""`matinee predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from matinee_workflows.cli import options
from matinee_workflows.cli.output import print_message
from matinee_workflows.cli.read_options import add_pair_options

if TYPE_CHECKING:
    from matinee_training.data.options import ReadOptions

app = Typer()


@app.command()
@add_pair_options
def predict(
    models: options.ModelsArgument,
    pairs: Annotated[str, Option(metavar="DATA", help="Columns user_id and movie_id.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .parquet file to write.")],
    read_options: ReadOptions,
    store: options.StoreOption = None,
) -> None:
    """Predict the rating of each (user, movie) pair."""
    from matinee_training.data.loader import read_pairs
    from matinee_training.data.output_file import check_output_is_not_input
    from matinee_workflows.inference import batch_output

    check_output_is_not_input(out, pairs)
    counts = batch_output.predict(models, read_pairs(pairs, read_options), out, store)
    print_message(f"Wrote {counts.pairs:,} pairs to {out}.")
    if counts.with_unknown_user:
        print_message(
            f"Pairs with an unknown user, not personalized: {counts.with_unknown_user:,}."
        )
    if counts.with_unknown_movie:
        print_message(f"Pairs with an unknown movie, not predicted: {counts.with_unknown_movie:,}.")
