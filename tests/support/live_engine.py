"""Direct access to an engine, for tests and benchmarks that bypass the API."""

from matinee_workflows.inference.loaded_model import open_model


def open_engine(models, store=None):
    """Return the live version's engine, with the feedback store's changes applied."""
    return open_model(models, store).live.engine
