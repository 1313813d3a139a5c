"""Gives a server process the wall clock in the file $MATINEE_TEST_CLOCK, and shorter poll delays.

Python imports this module at startup if its directory is on PYTHONPATH. Only Matinee's own calls
are affected, because gRPC compares `time.time()` with the clock of its C core.
"""

import os
import sys
import time
from pathlib import Path

_SLEEP_FACTOR = 0.1
_clock_file = Path(os.environ["MATINEE_TEST_CLOCK"])
_real_time, _real_sleep = time.time, time.sleep


def _is_called_by_matinee():
    return sys._getframe(2).f_globals.get("__name__", "").startswith("matinee")


def _read_time():
    return float(_clock_file.read_text()) if _is_called_by_matinee() else _real_time()


def _sleep_briefly(seconds):
    _real_sleep(seconds * _SLEEP_FACTOR if _is_called_by_matinee() else seconds)


time.time, time.sleep = _read_time, _sleep_briefly
