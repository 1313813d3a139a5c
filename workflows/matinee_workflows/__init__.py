"""The Python API: one function for each command, imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matinee_workflows.evaluation.comparison import evaluate as evaluate
    from matinee_workflows.evaluation.tuning import tune as tune
    from matinee_workflows.inference.batch_output import predict as predict
    from matinee_workflows.inference.batch_output import recommend_all as recommend_all
    from matinee_workflows.inference.batch_output import write_audience as write_audience
    from matinee_workflows.inference.frame_model import load_model as load_model
    from matinee_workflows.inference.loaded_model import recommend as recommend
    from matinee_workflows.reporting.version import report as report
    from matinee_workflows.training.pipeline import train as train

_MODULE_BY_FUNCTION = {
    "evaluate": "evaluation.comparison",
    "load_model": "inference.frame_model",
    "predict": "inference.batch_output",
    "recommend": "inference.loaded_model",
    "recommend_all": "inference.batch_output",
    "report": "reporting.version",
    "train": "training.pipeline",
    "tune": "evaluation.tuning",
    "write_audience": "inference.batch_output",
}
__all__ = list(_MODULE_BY_FUNCTION)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_FUNCTION:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_FUNCTION[name]}"), name)
