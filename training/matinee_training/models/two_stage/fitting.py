"""Fits the features, and trains each ranker on features that were fitted without its labels."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from matinee_export.writer.model_interface import HistoryBatch
from matinee_training.config import FitContext, ProgressEvent
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import Model
from matinee_training.models.registry import get_model_class
from matinee_training.models.two_stage import holdout_examples
from matinee_training.models.two_stage.examples import ExampleBuilder, Examples
from matinee_training.models.two_stage.features import FeatureExtractor
from matinee_training.models.two_stage.live_examples import EventReplay
from matinee_training.models.two_stage.live_ranker import LiveRanker
from matinee_training.models.two_stage.neighbors.aggregation import fit_neighbors
from matinee_training.models.two_stage.ranker import RankerShape
from matinee_training.models.two_stage.retrieval import fit_retrieval
from matinee_training.models.two_stage.settings import TwoStageSettings

_MAX_EXAMPLES, _MAX_LIVE_EXAMPLES = 12_000, 8000
_MAX_HORIZON_EXAMPLES = 36_000  # With `horizon`, an example has fewer labels.
_EVENTS_PER_EXAMPLE = 12  # More examples of a small data set would only repeat its labels.
# The features are fitted at the start of each period, so that the ranker sees them grow stale.
_REPLAY_PERIODS = ((0.5, 0.75), (0.75, 1.0))


def fit_rating_model(
    data: Dataset, settings: TwoStageSettings, context: FitContext, validation: Dataset | None
) -> Model | None:
    if not data.histories.rated.any():
        return None
    return get_model_class(settings.rating_model).fit(data, settings.rating, context, validation)


@dataclass(frozen=True)
class FeatureFitter:
    settings: TwoStageSettings  # With its defaults resolved.
    implicit: bool  # Decided once, so that every split has the same features.
    context: FitContext

    def fit_extractor(
        self, data: Dataset, rating_model: Model | None, has_rating_feature: bool = True
    ) -> FeatureExtractor:
        retrieval = fit_retrieval(data, self.settings, self.context, self.implicit)
        embeddings = retrieval.get_movie_vectors(retrieval.preference)
        neighbors = fit_neighbors(
            data, embeddings, self.settings.ridge, self.implicit, self.context
        )
        return FeatureExtractor(
            retrieval, neighbors, rating_model, data.has_times, has_rating_feature
        )

    def get_ranker_shape(self, extractor: FeatureExtractor, data: Dataset) -> RankerShape:
        history = HistoryBatch.from_histories(data.histories, np.array([0]), self.context.device)
        return RankerShape(
            extractor.retrieval.weights.cpu(),
            extractor.has_rating_feature,
            extractor.encode_users(history).features.shape[1],
            extractor.neighbors.feature_count,
            self.settings.hidden_units,
        )

    def build_holdout_examples(self, data: Dataset) -> list[Examples]:
        split_count, horizon = holdout_examples.count_inner_splits(data), self.settings.horizon
        example_count = _count_examples(data, _MAX_HORIZON_EXAMPLES if horizon else _MAX_EXAMPLES)
        batches: list[Examples] = []
        for index in range(split_count):
            split = holdout_examples.InnerSplit(data, index, horizon, self.context.seed)
            if split.is_usable:
                builder = self._create_builder(split.train, f"inner split {index + 1}")
                batches += split.generate_examples(
                    builder, ceil(example_count / split_count), self.context
                )
        return batches

    def build_live_examples(self, data: Dataset, ranker: LiveRanker) -> list[Examples]:
        replay, batches = EventReplay(data), list[Examples]()
        example_count = _count_examples(data, _MAX_LIVE_EXAMPLES) // len(_REPLAY_PERIODS)
        for number, period in enumerate(_REPLAY_PERIODS, 1):
            if holdout_examples.has_same_features(train := replay.select_past(period[0]), data):
                builder = self._create_builder(train, f"replay {number}")
                batches += replay.generate_examples(
                    builder, ranker, period, example_count, self.context
                )
        return batches

    def _create_builder(self, train: Dataset, stage: str) -> ExampleBuilder:
        def report_epoch(event: ProgressEvent) -> None:
            # Without the errors, which would mix with the learning curves of the final fit.
            self.context.report(ProgressEvent(stage, event.iteration, event.total))

        context = replace(self.context, report=report_epoch)
        settings = self.settings.limit_rating_model()
        extractor = self.fit_extractor(train, fit_rating_model(train, settings, context, None))
        return ExampleBuilder(extractor, train, self.settings.candidates, context.seed)


def _count_examples(data: Dataset, max_count: int) -> int:
    return min(max(len(data.histories) // _EVENTS_PER_EXAMPLE, 2 * data.user_count), max_count)
