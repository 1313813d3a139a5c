"""A loaded model for notebooks and scripts, with frames in and out."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from matinee import Filter, RecommendRequest, request_builders
from matinee.v1.types_pb2 import ROW_UNSPECIFIED, Row
from matinee_server.domain.requests import DEFAULT_COUNT
from matinee_training.data.loader import DataSource, read_pairs
from matinee_workflows.inference import frames
from matinee_workflows.inference.frames import Id, convert_history, convert_id, convert_ids
from matinee_workflows.inference.loaded_model import LoadedModel, open_model
from matinee_workflows.progress import track_progress

_USERS_PER_STEP = 4096  # Between updates of the progress bar.


class FrameModel:
    """A repository's served versions, with the feedback that was stored when it was loaded.

    Every result is a Polars frame, and every id in one is a string. It is not thread-safe.
    """

    def __init__(self, recommender: LoadedModel) -> None:
        self._recommender = recommender
        self.manifest = recommender.manifest

    def __repr__(self) -> str:
        manifest = self.manifest
        sizes = f"{manifest.user_count:,} users, {manifest.movie_count:,} movies"
        return f"<{manifest.training.model} version {manifest.name}: {sizes}>"

    def recommend_movies(
        self,
        user_ids: Id | Iterable[Id] = "",
        count: int = DEFAULT_COUNT,
        *,
        row: Row.ValueType | str = ROW_UNSPECIFIED,
        anchor_movie_id: Id = "",
        history: frames.History = (),
        filter: Filter | None = None,
        diversity: float = 0.0,
        explain: bool = False,
        model_version: str = "",
    ) -> pl.DataFrame:
        """Recommend `count` movies to each user. The options are those of `RecommendRequest`.

        Args:
            user_ids: One id or many. The default is an anonymous user.
            row: A `Row`, or its name, such as "trending".
            history: Ratings by movie id, where None is a watch, to add to each user's own.

        Returns:
            `user_id`, `rank`, `movie_id`, `title`, `year`, `score`, `predicted_rating` and
            `personal`, which is false for an unknown user. With `explain`, also `reasons`.
        """
        call = request_builders.recommend(
            count=count,
            row=frames.convert_row(row),
            anchor_movie_id=convert_id(anchor_movie_id),
            history=convert_history(history),
            filter=filter,
            diversity=diversity,
            explain=explain,
            model_version=model_version,
        )
        request, user_ids = cast(RecommendRequest, call.request), convert_ids(user_ids)

        def recommend_batch(batch: tuple[str, ...]) -> pl.DataFrame:
            lists = self._recommender.recommend_for_users(batch, request)
            return frames.build_list_frame(batch, lists, explain)

        if len(user_ids) <= _USERS_PER_STEP:
            return recommend_batch(tuple(user_ids))
        batches = [*batched(user_ids, _USERS_PER_STEP, strict=False)]
        return pl.concat(map(recommend_batch, track_progress(batches, "recommending")))

    def find_similar_movies(
        self, movie_id: Id, count: int = DEFAULT_COUNT, *, filter: Filter | None = None
    ) -> pl.DataFrame:
        """Return `movie_id`, `title`, `year` and `similarity`, most similar first."""
        request = RecommendRequest(count=count, filter=filter)
        engine, ranked = self._recommender.rank_similar_movies(convert_id(movie_id), request)
        movies = [engine.catalog[index] for index in ranked.movies]
        scores = pl.Series("similarity", ranked.scores, pl.Float32)
        return pl.DataFrame([*frames.build_movie_columns(movies), scores])

    def search_movies(
        self, query: str, count: int = DEFAULT_COUNT, *, filter: Filter | None = None
    ) -> pl.DataFrame:
        """Return `movie_id`, `title` and `year` of the best matches. Typing errors are forgiven."""
        movies = self._recommender.match_query(query, RecommendRequest(count=count, filter=filter))
        return pl.DataFrame(frames.build_movie_columns(movies))

    def predict_ratings(self, pairs: DataSource) -> pl.DataFrame:
        """Predict a rating for each row of a frame or file with a user and a movie column.

        Returns:
            In the order of `pairs`: `user_id`, `movie_id`, `predicted_rating` (null for an unknown
            movie), `rating_stddev`, and `basis`, which is "popular" for an unknown user.
        """
        table = read_pairs(pairs)
        result = self._recommender.predict_pairs(
            table["user_id"].to_list(), table["movie_id"].to_list()
        )
        return frames.build_prediction_frame(table, result)

    def get_movie_embeddings(self) -> pl.DataFrame:
        """Return `movie_id`, `title`, `year` and `embedding` for every movie that is not hidden.

        The inner product of two embeddings is their `similarity`. `["embedding"].to_numpy()` is
        the matrix `[movies, dimensions]`.
        """
        catalog = self._recommender.live.engine.catalog
        indices = np.flatnonzero(catalog.visible)
        columns = frames.build_movie_columns([catalog[index] for index in indices.tolist()])
        return pl.DataFrame([*columns, pl.Series("embedding", catalog.similarity_vectors[indices])])

    def list_user_ids(self) -> list[str]:
        """Return the id of every user who has a history."""
        return self._recommender.list_user_ids()


def load_model(models: str | Path, store: str | None = None) -> FrameModel:
    """Load the model repository `models`. `store` is the URL of a non-default feedback store."""
    return FrameModel(open_model(models, store))
