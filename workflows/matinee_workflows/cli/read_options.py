"""The options of every command that reads DATA."""

import functools
import inspect
import math
import re
from annotationlib import Format
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matinee_export.errors import InputError

if TYPE_CHECKING:
    from matinee_export.data.rating_scale import RatingScale

_RATING_OPTIONS = {
    "user_column": ("COLUMN", "The column of user ids: its name, or its 1-based index."),
    "movie_column": ("COLUMN", "The column of movie ids."),
    "rating_column": ("COLUMN", "The column of ratings, or `none` for implicit feedback."),
    "time_column": ("COLUMN", "The column of timestamps, or `none`."),
    "confidence_column": ("COLUMN", "The column of each rating's weight, or `none`."),
    "progress_column": ("COLUMN", "The column of the fraction played, or `none`."),
    "action_column": ("COLUMN", "The column of event types, such as click or save, or `none`."),
    "event_types": ("TYPES", "The event types to read, such as rating,watch,view=click."),
    "unrated": ("RATING", "The rating that means not rated, such as 0."),
    "scale": ("LOW:HIGH", "The minimum and maximum rating, such as 0.5:5."),
    "query": ("SQL", "The query that selects the rows of a database URL."),
}
_MOVIE_OPTIONS = {
    "catalog_id_column": ("COLUMN", "The movies file's column of ids."),
    "title_column": ("COLUMN", "The movies file's column of titles."),
    "year_column": ("COLUMN", "The movies file's column of years, or `none`."),
    "genres_column": ("COLUMN", "The movies file's column of genres, or `none`."),
    "movies_query": ("SQL", "The query that selects the movies of a database URL."),
    "date_format": ("FORMAT", "The date format, such as %d/%m/%Y."),
    "encoding": ("NAME", "The encoding of text files, such as cp1251."),
}
_OPTIONS = _RATING_OPTIONS | _MOVIE_OPTIONS


def _add_options(names: Collection[str], command: Callable[..., None]) -> Callable[..., None]:
    """Expand the parameter `read_options` to the options in `names`. Use below `@app.command()`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from matinee_training.data.options import ReadOptions

        values = {name: arguments.pop(name) for name in names}
        values["scale"] = None if values.get("scale") is None else _parse_scale(values["scale"])
        command(**arguments, read_options=ReadOptions(**values))

    declared = inspect.signature(command, annotation_format=Format.FORWARDREF).parameters
    parameters = [parameter for name, parameter in declared.items() if name != "read_options"]
    for name in names:
        metavar, help_text = _OPTIONS[name]
        option = typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=help_text)
        value_type: Any = float | None if name == "unrated" else str | None
        kind, annotation = inspect.Parameter.KEYWORD_ONLY, Annotated[value_type, option]
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {param.name: param.annotation for param in parameters}
    return run_command


add_read_options = functools.partial(_add_options, _OPTIONS)
add_movie_options = functools.partial(_add_options, _MOVIE_OPTIONS)
add_pair_options = functools.partial(
    _add_options, ("user_column", "movie_column", "query", "encoding")
)


def _parse_scale(text: str) -> RatingScale:
    from matinee_export.data.rating_scale import RatingScale

    number = r"\s*(-?\d+(?:\.\d+)?)\s*"
    match = re.fullmatch(rf"{number}(?::|,|\.\.|-|to){number}", text)
    if not match or not -math.inf < float(match[1]) < float(match[2]) < math.inf:
        raise InputError(f"--scale {text}: expected LOW:HIGH with LOW < HIGH, such as 0.5:5")
    return RatingScale(float(match[1]), float(match[2]))
