"""The `two-stage` model: fits both stages, and composes them for export."""

from math import inf
from typing import Self

import torch
from torch import Tensor

from matinee_export.data.counters import choose_window_sizes
from matinee_export.writer.model_interface import (
    EncodedUsers,
    HistoryBatch,
    LiveInputs,
    MovieFeatures,
    MovieTable,
    Scores,
)
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import Model
from matinee_training.models.two_stage.added_movies import AddedMoviePriors
from matinee_training.models.two_stage.cold_start import ColdStartTerm
from matinee_training.models.two_stage.examples import Examples, concatenate_examples
from matinee_training.models.two_stage.features import FeatureExtractor
from matinee_training.models.two_stage.fitting import FeatureFitter, fit_rating_model
from matinee_training.models.two_stage.implicit_feedback import select_ranker_data
from matinee_training.models.two_stage.live_examples import EventReplay, supports_live_ranker
from matinee_training.models.two_stage.live_ranker import LiveRanker
from matinee_training.models.two_stage.neighbors.aggregation import (
    USER_NEIGHBOR_COUNT,
    UserNeighbors,
)
from matinee_training.models.two_stage.niche import compute_niche_query, promote_close_neighbors
from matinee_training.models.two_stage.ranker import NEIGHBOR_CHANNELS, Ranker
from matinee_training.models.two_stage.ranker_training import distill_ranker, train_ranker
from matinee_training.models.two_stage.series import SERIES_SLOTS, ScoreFunction, Series
from matinee_training.models.two_stage.settings import TwoStageSettings
from matinee_training.models.two_stage.similarity import Similarity, fit_similarity

# That ranker aims at the next few watches, and its sharp scores would outweigh the like rate.
_LAST_EVENT_PENALTY_FACTOR = 2


class TwoStage(Model):
    """score = log P(watch and like) + dislike_penalty × log P(like | watch), up to a constant.

    With timestamps there are two rankers: `live_ranker` for lists as of now, and `ranker` for
    lists as of each user's last event. A user's state concatenates their neighbors' movie indices,
    the niche query, the series penalties, each ranker's state, and that of `extractor`.
    """

    settings_type = TwoStageSettings
    settings: TwoStageSettings
    needs_ratings = False
    target_recall = None
    neighbor_count = USER_NEIGHBOR_COUNT
    has_niche_query = True

    def __init__(
        self,
        extractor: FeatureExtractor,
        ranker: Ranker,
        live_ranker: LiveRanker | None,
        data: Dataset,
        similarity: Similarity,
        settings: TwoStageSettings,
    ) -> None:
        super().__init__()
        self.settings, self.min_candidate_count = settings, settings.candidates
        self.extractor, self.ranker, self.live_ranker = extractor, ranker, live_ranker
        self.counter_windows = live_ranker.window_sizes if live_ranker else ()
        self.retrieval_vectors = extractor.retrieval.vectors
        self.similarity, self.similarity_vectors = similarity, similarity.vectors
        self.series = Series(data, similarity.vectors.rows)
        is_unwatched = torch.from_numpy(data.watch_counts == 0)
        self.cold_start = ColdStartTerm(
            extractor.retrieval.get_movie_vectors(extractor.retrieval.popularity), is_unwatched
        )
        self.added_movies = AddedMoviePriors(data.movie_count)

    @classmethod
    def fit(
        cls,
        data: Dataset,
        settings: TwoStageSettings,
        context: FitContext,
        validation: Dataset | None = None,
    ) -> Self:
        rating_model = fit_rating_model(data, settings, context, validation)
        if rating_model:
            settings = settings.model_copy(update={"rating": rating_model.settings})
        settings = settings.resolve_defaults(data)
        fitter, ranker_data = (
            FeatureFitter(settings, data.is_implicit, context),
            select_ranker_data(data),
        )
        extractor = fitter.fit_extractor(
            data, rating_model, bool(ranker_data.histories.rated.any())
        )
        shape, distilled = fitter.get_ranker_shape(extractor, data), list[Tensor]()

        def train(ranker: Ranker, batches: list[Examples], horizon: float | None) -> None:
            if batches:  # Otherwise it keeps its prior.
                examples = concatenate_examples(batches)
                batches.clear()
                train_ranker(ranker, examples, settings.epochs, horizon, context)
                prior, penalty = extractor.retrieval.weights, settings.dislike_penalty or 0
                distilled.append(distill_ranker(ranker, examples, prior, penalty))

        # A validation fit is never served, so it trains only the ranker that will be evaluated.
        ranker, live_ranker = Ranker(shape).to(context.device), None
        if supports_live_ranker(data) and (validation is None or context.is_replayed):
            live_ranker = LiveRanker(shape, choose_window_sizes(len(data.histories)))
            batches = fitter.build_live_examples(ranker_data, live_ranker.to(context.device))
            train(live_ranker, batches, settings.horizon or inf)  # A step is short already.
        if validation is None or not live_ranker:
            train(ranker, fitter.build_holdout_examples(ranker_data), settings.horizon)
        if distilled:  # So that retrieval finds what the rankers would select from all movies.
            extractor.retrieval.fit_embeddings(data, context, torch.stack(distilled).mean(0))
        model = cls(extractor, ranker, live_ranker, data, fit_similarity(data, context), settings)
        model.to(context.device).eval().requires_grad_(False)
        model.series.fit_penalties(data, model._create_score_function(data), context)
        return model

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        rows = self.extractor.encode_movies(features) | self.similarity.encode_movies(features)
        popularity = self.extractor.retrieval.popularity
        rows |= self.cold_start.encode_movies(popularity.encode_movies(features))
        rows |= self.added_movies.encode_movies(popularity.predict_shares(features))
        return rows | self.series.encode_movies(features.years)

    def encode_users(self, history: HistoryBatch) -> EncodedUsers:
        user = self.extractor.encode_users(history)
        neighbors, bonuses = promote_close_neighbors(
            user.neighbors, history, self.similarity_vectors
        )
        states = [
            neighbors.movies,
            compute_niche_query(history, self.similarity_vectors),
            self.series.encode_users(history),
            *self.ranker.encode_state(user.features, neighbors.features, bonuses),
        ]
        if live_ranker := self.live_ranker:
            features = live_ranker.extend_user_features(user.features, history.watched)
            states += live_ranker.encode_state(features, neighbors.features, bonuses)
            states.append(self.extractor.retrieval.find_trend()[0].compute_staleness(history))
        return EncodedUsers(torch.cat([*states, user.state], 1), user.query)

    def score(
        self, state: Tensor, candidates: Tensor, history: HistoryBatch, now: Tensor
    ) -> Scores:
        parts = self._split_state(state)
        features, predictions = self.extractor(parts[-1], candidates, history, now)
        score = self._rank_candidates(self.ranker, features, candidates, parts[:5])
        score = score + self.cold_start(features, candidates)
        return predictions._replace(score=score) if predictions else Scores(score)

    def score_live(
        self,
        state: Tensor,
        candidates: Tensor,
        history: HistoryBatch,
        now: Tensor,
        live: LiveInputs,
    ) -> Scores:
        assert self.live_ranker
        *parts, staleness, extractor_state = self._split_state(state)
        features, predictions = self.extractor(extractor_state, candidates, history, now)
        # The history of a user who returns after years shows what was popular then: divide it out.
        stale_trend = staleness * features[:, self.extractor.retrieval.find_trend()[1]]
        priors = self.added_movies(candidates, live)
        features = self.live_ranker.extend_features(features, live, priors)
        score = self._rank_candidates(self.live_ranker, features, candidates, parts[:3] + parts[5:])
        score = score - stale_trend - priors[:, :, 1]
        return predictions._replace(score=score) if predictions else Scores(score)

    def _create_score_function(self, data: Dataset) -> ScoreFunction:
        """Return the scores that the model would serve just after the events of `data`."""
        build_live_inputs = self.live_ranker and EventReplay(data).bind_final_counters(
            self.live_ranker
        )

        def score(history: HistoryBatch, candidates: Tensor) -> Tensor:
            inputs = (
                self.encode_users(history).state,
                candidates,
                history,
                history.times.max()[None],
            )
            if build_live_inputs:
                return self.score_live(*inputs, build_live_inputs(candidates, history)).score
            return self.score(*inputs).score

        return score

    def _split_state(self, state: Tensor) -> list[Tensor]:
        ranker_widths = [self.settings.hidden_units, NEIGHBOR_CHANNELS * USER_NEIGHBOR_COUNT]
        widths = [USER_NEIGHBOR_COUNT, self.similarity.width, SERIES_SLOTS, *ranker_widths]
        widths += [*ranker_widths, 1] if self.live_ranker else []
        return list(state.split([*widths, int(state.shape[1]) - sum(widths)], 1))

    def _rank_candidates(
        self, ranker: Ranker, features: Tensor, candidates: Tensor, parts: list[Tensor]
    ) -> Tensor:
        neighbors, _, series_penalties, user_state, channels = parts
        channels = channels.reshape(-1, NEIGHBOR_CHANNELS, USER_NEIGHBOR_COUNT)
        channels = UserNeighbors(neighbors, channels).look_up(candidates)
        penalty = self.settings.dislike_penalty or 0
        if ranker is self.ranker and self.extractor.has_times:
            penalty *= _LAST_EVENT_PENALTY_FACTOR
        score = ranker.score_candidates(features, channels, user_state, penalty)
        return score - self.series(series_penalties, candidates)
