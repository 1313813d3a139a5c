"""The `matinee` command: a thin layer over the workflows.

Commands import their dependencies lazily, so that `--help` is fast and extras stay optional.
"""

import io
import os
import sys
from importlib import import_module

import typer

from matinee_export.errors import InputError
from matinee_workflows.cli.output import print_message

EXIT_INVALID_INPUT = 2

_COMMAND_MODULES = "demo train predict recommend serve evaluate report loadtest models catalog data"

app = typer.Typer(
    help="Train a movie recommender, evaluate it, and serve it over gRPC and HTTP.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for name in _COMMAND_MODULES.split():
    app.add_typer(import_module(f"{__name__}.{name}").app)


def run_cli() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, OSError) as error:
        from matinee_server.store import StoreUnavailableError

        print_message(f"error: {error}")
        is_transient = isinstance(error, StoreUnavailableError | ConnectionError | TimeoutError)
        sys.exit(os.EX_TEMPFAIL if is_transient else EXIT_INVALID_INPUT)
