"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from matinee_export.errors import InputError
from matinee_server.domain.requests import DeviceChoice

# Not Path, which would collapse the "//" of a URL.
DataArgument = Annotated[
    str, Argument(metavar="DATA", help="A file, directory, zip, glob, URL, or database URL.")
]
ModelsArgument = Annotated[
    str, Argument(metavar="MODELS", help="The model repository: a directory or URL.")
]
MoviesOption = Annotated[
    str | None, Option(metavar="FILE", help="Titles, genres, tags and labels.")
]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a model setting.")
]
SeedOption = Annotated[int, Option(min=0, max=2**32 - 1, help="The random seed.")]
DeviceOption = Annotated[DeviceChoice, Option(help="The compute device.")]
StoreOption = Annotated[
    str | None,
    Option(metavar="URL", envvar="MATINEE_STORE", help="The store. Default: SQLite in MODELS."),
]
CountOption = Annotated[int, Option("--count", "-n", min=1, max=1000, help="Movies per list.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Parse the KEY=VALUE arguments of `--set`."""
    parts = [assignment.partition("=") for assignment in assignments or ()]
    for key, equals, _ in parts:
        if not equals:
            raise InputError(f"--set {key}: expected KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in parts}
