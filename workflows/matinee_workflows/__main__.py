"""The entry point of `matinee`. It imports only the standard library, so any install can run it."""

import os
import signal
import sys
from typing import NoReturn

from matinee_workflows.extras import find_missing_extra


def main() -> None:
    """Run the command line, and name the extra to install if a dependency is missing."""
    if os.name != "posix":
        _exit_with_error("this command requires Linux or macOS; on Windows, use WSL or Docker")
    # SIGTERM's default action skips cleanup, and does nothing to PID 1. SystemExit unwinds the
    # stack, which removes staged files.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        from matinee_workflows.cli import run_cli

        run_cli()
    except ModuleNotFoundError as error:
        extra = find_missing_extra(error.name or "", sys.argv[1:])
        if extra is None:
            raise
        _exit_with_error(
            f"this command needs the `{extra}` extra; "
            f"in a clone of Matinee, run: pip install '.[{extra}]'"
        )
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _exit_with_error(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
