"""Runs the `matinee` command in this process."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import pytest

from matinee_workflows.__main__ import main


class CommandOutput(NamedTuple):
    out: str
    err: str


def run_cli(*arguments, status=0):
    """Run the command, assert that it exits with `status`, and return its output."""
    with (
        patch.object(sys, "argv", ["matinee", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    assert exit_info.value.code == status, err.getvalue()
    return CommandOutput(out.getvalue(), err.getvalue())
