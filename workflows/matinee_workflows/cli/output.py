"""Terminal output: results go to standard output, and messages to standard error."""

import re
import sys
from collections.abc import Iterable, Sequence

# C0 and C1 controls, Unicode's Bidi_Control set, and the line and paragraph separators.
_CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def _escape_control_characters(text: str) -> str:
    """Escape control characters, so that a title cannot inject terminal commands."""
    return _CONTROL_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def print_message(message: str) -> None:
    print(_escape_control_characters(message), file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_escape_control_characters, row))
    # Wrap lines for a terminal, but not for a pipe.
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
