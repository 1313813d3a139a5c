"""Cooperative scheduling: a long computation is a generator that yields between bounded steps."""

from collections.abc import Generator

type Steps[Result] = Generator[None, None, Result]

# Candidates plus history events in one step. It trades batching for the latency of other calls.
MAX_STEP_WORK = 8192


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run all the steps without interruption, and return the result."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value
