"""`bayes-mf`: variational biased matrix factorization with side features."""

from matinee_training.models.bayes_mf.model import BayesMF
from matinee_training.models.bayes_mf.settings import BayesMFSettings

__all__ = ["BayesMF", "BayesMFSettings"]
