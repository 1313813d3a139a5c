"""The models that `--model` selects by name."""

import inspect
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from matinee_export.errors import InputError

if TYPE_CHECKING:
    from matinee_training.models.base import Model

DEFAULT_MODEL = "two-stage"

# Import paths instead of classes, so that listing the models does not load torch.
MODELS = {
    "two-stage": "two_stage:TwoStage",
    "bayes-mf": "bayes_mf:BayesMF",
    "biased-mf": "mf.biased_mf:BiasedMF",
    "mf": "mf.mf:MF",
    "ncf": "neural.ncf:NCF",
    "hybrid": "neural.hybrid:Hybrid",
    "user-knn": "knn.user_knn:UserKNN",
    "item-knn": "knn.item_knn:ItemKNN",
    "content": "content:Content",
    "popular": "popular:Popular",
}


def get_model_class(name: str) -> type[Model]:
    """Return a built-in model, or import a user's own, named as `package.module:Class`."""
    if name in MODELS:
        return resolve_name(f"{__package__}.{MODELS[name]}")
    if ":" not in name:
        raise InputError(
            f"there is no model {name!r}; choose from {', '.join(MODELS)}, "
            "or name your own as package.module:Class"
        )
    return _import_model_class(name)


def _import_model_class(name: str) -> type[Model]:
    from matinee_training.models.base import Model

    # A console script's path lacks the working directory. As the last entry it shadows nothing.
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        model_class = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the model {name}: {error}") from error
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        raise InputError(f"{name} is not a subclass of matinee_training.extension.Model")
    if inspect.isabstract(model_class):
        missing = ", ".join(sorted(model_class.__abstractmethods__))
        raise InputError(f"the model {name} does not implement {missing}")
    return model_class
