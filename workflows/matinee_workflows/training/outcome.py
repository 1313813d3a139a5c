"""A training's outcome as a JSON file, because `torchrun` replaces every exit status by 1."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import torch.distributed as dist

from matinee_training.data.output_file import open_atomic_output
from matinee_workflows.training.promotion_checks import NotPromotedError

type Outcome = Literal["running", "promoted", "written", "rejected", "failed"]


@contextmanager
def record_outcome(path: Path | None) -> Iterator[Callable[[Outcome, str], None]]:
    """Yield a function that records a success and its version. Errors are recorded and re-raised.

    "running" is written first, so that a killed run does not leave the previous run's outcome.
    """
    is_writer = not dist.is_torchelastic_launched() or os.environ["RANK"] == "0"

    def write_outcome(
        outcome: Outcome, version: str | None = None, error: str | None = None
    ) -> None:
        if path and is_writer:
            time = datetime.now(UTC).isoformat(timespec="seconds")
            record = {"outcome": outcome, "version": version, "error": error, "time": time}
            with open_atomic_output(path) as staging_path:
                staging_path.write_text(json.dumps(record, indent=2) + "\n")

    write_outcome("running")
    try:
        yield write_outcome
    except NotPromotedError as error:
        write_outcome("rejected", error.manifest.name, str(error))
        raise
    except BaseException as error:
        write_outcome("failed", error=f"{type(error).__name__}: {error}")
        raise
