"""`two-stage`: embedding retrieval from implicit feedback, then a learned ranker."""

from matinee_training.models.two_stage.model import TwoStage

__all__ = ["TwoStage"]
