"""Two-dimensional t-SNE projections of the movie and user embeddings."""

from typing import NamedTuple

import numpy as np
from sklearn.manifold import TSNE

from matinee_export.data.arrays import Array
from matinee_export.format.model_version import ModelVersion
from matinee_workflows.inference.loaded_version import LoadedVersion
from matinee_workflows.reporting import charts
from matinee_workflows.reporting.statistics import VersionStatistics, format_movie_label

_MIN_POINT_COUNT = 4
_PERPLEXITY = 30
_ITERATION_COUNT = 500


class Projection(NamedTuple):
    chart: charts.Chart
    sample_size: int
    total_count: int


def project_movies_and_users(
    statistics: VersionStatistics, max_points: int, seed: int
) -> tuple[Projection | None, Projection | None]:
    """Project the most watched movies, whose embeddings are the best fitted, and random users."""
    live, version = statistics.live, statistics.live.data
    movie_indices = statistics.watched_movies[:max_points]
    movies = [live.get_movie(index) for index in movie_indices.tolist()]
    movie_points = [
        charts.MapPoint(format_movie_label(movie), movie.genres, int(count))
        for movie, count in zip(movies, statistics.watch_counts[movie_indices], strict=True)
    ]
    colors = charts.assign_genre_colors(movie_points)
    movie_map = user_map = None
    if (coordinates := _run_tsne(version.similarity_vectors[movie_indices], seed)) is not None:
        chart = charts.plot_embedding_map(movie_points, coordinates, "viewers", colors)
        movie_map = Projection(chart, len(movies), int(live.get_visible_mask().sum()))
    users = np.random.default_rng(seed).permutation(statistics.user_indices)[:max_points]
    coordinates = _run_tsne(version.user_queries[users], seed)
    if coordinates is None and version.manifest.personalized:
        coordinates = _run_tsne(_sum_liked_movie_vectors(version, users), seed)
    if coordinates is not None:
        user_points = _make_user_points(live, users, list(colors))
        chart = charts.plot_embedding_map(user_points, coordinates, "movies", colors)
        user_map = Projection(chart, len(users), len(statistics.user_indices))
    return movie_map, user_map


def _run_tsne(vectors: Array, seed: int) -> Array | None:
    """Project centered, normalized vectors to `[points, 2]`; None if too few or too uniform."""
    if len(vectors) < _MIN_POINT_COUNT:
        return None
    varying = vectors[:, np.ptp(vectors, axis=0) > 0].astype(np.float32)
    if varying.shape[1] < 2:
        return None
    centered = varying - varying.mean(0)
    directions = centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-12)
    perplexity = min(_PERPLEXITY, (len(vectors) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=_ITERATION_COUNT, random_state=seed)
    return tsne.fit_transform(directions).astype(float)


def _sum_liked_movie_vectors(version: ModelVersion, users: Array) -> Array:
    """Return user vectors for a model that scores the whole catalog, and so has no queries."""
    histories, vectors = version.histories, version.similarity_vectors
    slices = (slice(*histories.offsets[user : user + 2]) for user in users)
    return np.array([histories.liked[rows] @ vectors[histories.movies[rows]] for rows in slices])


def _make_user_points(
    live: LoadedVersion, users: Array, genres: list[str]
) -> list[charts.MapPoint]:
    """Label each user with the genre that is most over-represented in their history."""
    histories = live.data.histories
    user_genres: list[tuple[str, ...]] = [()] * len(users)
    if genres:
        has_genre = np.column_stack([live.compute_genre_mask(genre) for genre in genres])
        slices = (slice(*histories.offsets[user : user + 2]) for user in users)
        fractions = np.array([has_genre[histories.movies[rows]].mean(0) for rows in slices])
        residuals = (fractions - fractions.mean(0)) / np.sqrt(fractions.mean(0) + 1e-12)
        user_genres = [(genres[index],) for index in residuals.argmax(1)]
    names = (f"User {live.data.user_ids[user]}" for user in users)
    event_counts = histories.lengths[users].tolist()
    return list(map(charts.MapPoint, names, user_genres, event_counts, strict=True))
