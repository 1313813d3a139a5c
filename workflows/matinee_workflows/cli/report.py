"""`matinee report`."""

from pathlib import Path
from typing import Annotated

import typer

from matinee_workflows.cli import options
from matinee_workflows.cli.output import print_message

app = typer.Typer()


@app.command("report")
def run_report_command(
    models: options.ModelsArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")],
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A user to show; repeat it. By default, three at random."),
    ] = None,
    map_size: Annotated[
        int, typer.Option(metavar="N", help="The maximum number of points on a map.")
    ] = 3000,
    seed: options.SeedOption = 0,
    store: options.StoreOption = None,
) -> None:
    """Show what the live model learned, in one HTML file that works offline."""
    from matinee_workflows.reporting import version

    version.report(
        models, out, users=user or (), map_size=map_size, seed=seed, store=store, say=print_message
    )
    print_message(f"Wrote {out}")
