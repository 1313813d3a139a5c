"""The child of `ResultsProcess`: reads a `ResultsJob` and writes `Results`, both as JSON.

It imports no engine, so that it starts quickly.
"""

import logging
import sys

from pydantic import BaseModel, TypeAdapter

from matinee_export.repository.model_repository import ModelRepository, Pointer
from matinee_server.observability.json_logging import configure_json_logging
from matinee_server.results.summary import Results, compute_results
from matinee_server.store import open_store

RESULTS_ADAPTER = TypeAdapter(Results)

_logger = logging.getLogger("matinee_server.results")


class ResultsJob(BaseModel):
    """Sent on standard input. On the command line, the store's password would be visible."""

    models: str
    store: str | None
    pointer: Pointer


def _run_job(job: ResultsJob) -> None:
    store = open_store(ModelRepository(job.models), job.store)
    assert store, "a worker without a store starts no scan"
    with store:
        sys.stdout.buffer.write(RESULTS_ADAPTER.dump_json(compute_results(store, job.pointer)))


if __name__ == "__main__":
    configure_json_logging()
    try:
        _run_job(ResultsJob.model_validate_json(sys.stdin.buffer.read()))
    except Exception:
        _logger.exception("the results cannot be computed")
        sys.exit(1)
