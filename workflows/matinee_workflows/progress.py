"""A progress bar on standard error, for a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from matinee_training.config import ProgressEvent


@contextmanager
def show_progress() -> Iterator[Callable[[ProgressEvent], None]]:
    """Show one progress bar for all stages, and yield the callback that updates it."""
    with _create_bar() as bar:
        task = bar.add_task("reading", total=None)

        def report_progress(event: ProgressEvent) -> None:
            bar.tasks[0].finished_time = None  # Keep the timer running when a stage completes.
            bar.update(task, description=event.stage, completed=event.iteration, total=event.total)

        yield report_progress


def with_progress_bar[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Make a progress bar the default `report` callback of `function`, where someone sees it."""

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if "report" in kwargs or not _is_interactive():
            return function(*args, **kwargs)
        with show_progress() as kwargs["report"]:
            return function(*args, **kwargs)

    return call_function


def track_progress[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    """Yield `items`, with a progress bar where someone sees it."""
    if not _is_interactive():
        yield from items
        return
    with _create_bar() as bar:
        yield from bar.track(items, description=description)


def _create_bar() -> Progress:
    console = Console(
        stderr=True,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        # A notebook redraws a line as a terminal does. Rich's own notebook mode needs ipywidgets.
        force_jupyter=False,
        force_terminal=_is_notebook() or None,
    )
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return Progress(
        *columns,
        console=console,
        redirect_stdout=False,
        redirect_stderr=not _is_notebook(),
        refresh_per_second=4,
    )


def _is_interactive() -> bool:
    return _is_notebook() or sys.stderr.isatty()


def _is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")
