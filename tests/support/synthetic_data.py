"""Synthetic ratings of any size, with long-tailed users and movies and low-rank preferences.

They are for measuring speed and memory; accuracy on them does not predict accuracy on real data.

    python -m tests.support.synthetic_data DIRECTORY --ratings 32000000 --users 200000
"""

from pathlib import Path

import numpy as np
import polars as pl
import typer

from matinee_training.data.result_writer import open_result_writer

GENRES = [
    "Action", "Adventure", "Animation", "Children", "Comedy", "Crime", "Documentary", "Drama",
    "Fantasy", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "Western",
]  # fmt: skip
RANK = 12
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_BLOCK_RATINGS = 1_000_000
_FIRST_TIME, _LAST_TIME = 900_000_000, 1_700_000_000


def generate_ratings(ratings=100_000, users=1_000, movies=2_000, seed=0):
    """Return frames of exactly `ratings` ratings, each of a distinct pair, and `movies` movies.

    Ratings: user_id, movie_id (integers from 1), rating (0.5 to 5), timestamp.
    Movies: movie_id, title, genres, tags, labels. Each movie has one of four labels `region:N`;
    one in ten has `premium`, and twelve have `rare`.
    """
    if not users <= ratings <= users * (movies // 2):
        raise ValueError(f"ratings must be from {users} to {users * (movies // 2)}, got {ratings}")
    rng = np.random.default_rng(seed)
    model = _LatentFactorModel(rng, users, movies)
    lengths = _sample_history_lengths(rng, ratings, users, max_length=movies // 2)
    blocks = np.array_split(np.arange(users), min(users, -(-ratings // _BLOCK_RATINGS)))
    events = pl.concat(
        model.sample_ratings(*model.sample_interactions(block, lengths[block])) for block in blocks
    )
    return events, _generate_movies(rng, model.genres)


class _LatentFactorModel:
    """Movie factors lie near their genre's centroid, and user factors near three genres' mean."""

    def __init__(self, rng, users, movies):
        self.rng = rng
        centroids = rng.normal(size=(len(GENRES), RANK))
        self.genres = rng.permutation(movies) % len(GENRES)
        self.favorite_genres = rng.integers(min(movies, len(GENRES)), size=(users, 3))
        self.movie_factors = self._add_noise(centroids[self.genres])
        self.user_factors = self._add_noise(centroids[self.favorite_genres].mean(axis=1))
        self.movie_biases = rng.normal(0, 0.4, movies)
        self.user_biases = rng.normal(0, 0.4, users)
        self.signup_times = rng.uniform(_FIRST_TIME, _LAST_TIME, users)

        self.movies_by_genre = np.argsort(self.genres, kind="stable")
        popularity = (rng.permutation(movies) + movies**0.5) ** -1.8
        self.cumulative_popularity = np.cumsum(popularity[self.movies_by_genre])
        self.genre_weights = np.bincount(self.genres, popularity)
        self.genre_starts = np.cumsum(self.genre_weights) - self.genre_weights

    def _add_noise(self, points):
        return (points + self.rng.normal(0, 0.7, points.shape)).astype(np.float32)

    def sample_interactions(self, users, lengths):
        """Sample distinct movies for consecutive users: by popularity, then ever more uniformly."""
        movie_count = len(self.genres)
        pairs, missing_counts, uniform_probability = np.empty(0, np.int64), lengths, -0.4
        while missing_counts.any():
            pair_users = np.repeat(users, missing_counts)
            genres = self.favorite_genres[pair_users, self.rng.integers(3, size=len(pair_users))]
            is_resampled = self.rng.random(len(pair_users)) < 0.3
            genres[is_resampled] = self.rng.choice(self.genres, is_resampled.sum())
            points = self.genre_starts[genres] + self.rng.uniform(0, self.genre_weights[genres])
            sampled_movies = self.movies_by_genre[
                np.searchsorted(self.cumulative_popularity[:-1], points)
            ]
            is_resampled = self.rng.random(len(pair_users)) < uniform_probability
            sampled_movies[is_resampled] = self.rng.integers(movie_count, size=is_resampled.sum())
            pairs = np.concatenate([pairs, np.sort(pair_users * movie_count + sampled_movies)])
            pairs.sort(kind="stable")
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            ends = np.searchsorted(pairs, (users + 1) * movie_count)
            missing_counts = lengths - np.diff(ends, prepend=0)
            uniform_probability += 0.1
        return np.divmod(pairs, movie_count)

    def sample_ratings(self, users, movies):
        affinity = np.einsum("ij,ij->i", self.user_factors[users], self.movie_factors[movies])
        scores = 3.2 + self.user_biases[users] + self.movie_biases[movies] + 1.5 * affinity / RANK
        scores += self.rng.normal(0, 0.6, len(users))
        signup = self.signup_times[users]
        times = signup + self.rng.random(len(users)) ** 4 * (_LAST_TIME - signup)
        return pl.DataFrame(
            {
                "user_id": (users + 1).astype(np.int32),
                "movie_id": (movies + 1).astype(np.int32),
                "rating": (np.round(scores * 2) / 2).clip(0.5, 5).astype(np.float32),
                "timestamp": times.astype(np.int64),
            }
        )


def _sample_history_lengths(rng, ratings, users, max_length):
    activity = rng.lognormal(0, 1.2, users)
    lengths = np.ones(users, np.int64)
    while remaining := ratings - lengths.sum():
        weights = activity * (lengths < max_length)
        lengths = np.minimum(
            lengths + rng.multinomial(remaining, weights / weights.sum()), max_length
        )
    return lengths


def _generate_movies(rng, genres):
    count = len(genres)

    def sample_from(names):
        return pl.Series(names).gather(rng.integers(len(names), size=count))

    def sample_word():
        return pl.lit(sample_from(_SYLLABLES) + sample_from(_SYLLABLES)).str.to_titlecase()

    def join_unique(*parts):
        return (
            pl.concat_list(parts).list.drop_nulls().list.unique(maintain_order=True).list.join("|")
        )

    years = 2024 - np.minimum(rng.exponential(20, count), 100).astype(int)
    is_rare = pl.Series(rng.permutation(count) < 12)
    return pl.select(
        movie_id=pl.Series(np.arange(1, count + 1, dtype=np.int32)),
        title=pl.format("{} {} ({})", sample_word(), sample_word(), pl.Series(years)),
        genres=join_unique(pl.Series(GENRES).gather(genres), sample_from(GENRES)),
        tags=pl.format("director {}", sample_word()),
        labels=join_unique(
            sample_from([f"region:{number}" for number in range(4)]),
            sample_from(["premium", *[None] * 9]),
            pl.when(is_rare).then(pl.lit("rare")),
        ),
    )


def main(
    output_directory: Path,
    ratings: int = 32_000_000,
    users: int = 200_000,
    movies: int = 87_000,
    seed: int = 0,
    suffix: str = "csv",
):
    """Write DIRECTORY/ratings.csv and DIRECTORY/movies.csv, or with `--suffix parquet`, Parquet."""
    frames = generate_ratings(ratings, users, movies, seed)
    for name, frame in zip(("ratings", "movies"), frames, strict=True):
        with open_result_writer(output_directory / f"{name}.{suffix}") as writer:
            writer.write(frame)


if __name__ == "__main__":
    typer.run(main)
