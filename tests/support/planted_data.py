"""Ratings with a pattern that every model should find: each user likes exactly one genre."""

import numpy as np
import polars as pl

GENRES = ("Action", "Comedy", "Drama", "Horror")
USER_COUNT, MOVIE_COUNT, UNRATED_MOVIE_COUNT = 240, 160, 8
START_TIME = 1_500_000_000


def get_genre(entity_id):
    """Return the genre of a movie such as `m17`, or the one that a user such as `u5` likes."""
    return GENRES[int(entity_id[1:]) % len(GENRES)]


def generate_planted_ratings(seed=0):
    """Return the ratings and movies frames. The last `UNRATED_MOVIE_COUNT` movies are unrated."""
    rng = np.random.default_rng(seed)
    rated = np.arange(MOVIE_COUNT - UNRATED_MOVIE_COUNT)
    rows = []
    for user in range(USER_COUNT):
        in_liked_genre = rated % len(GENRES) == user % len(GENRES)
        liked = rng.choice(rated[in_liked_genre], 18, replace=False)
        disliked = rng.choice(rated[~in_liked_genre], 12, replace=False)
        for step, movie in enumerate(rng.permutation([*liked, *disliked])):
            rating = rng.integers(4, 6) if in_liked_genre[movie] else rng.integers(1, 3)
            rows.append((f"u{user}", f"m{movie}", float(rating), START_TIME + 86_400 * step))
    ratings = pl.DataFrame(rows, ["user_id", "movie_id", "rating", "timestamp"], orient="row")
    movies = pl.DataFrame(
        {
            "movie_id": f"m{movie}",
            "title": f"Picture {movie} ({1980 + movie % 37})",
            "genres": get_genre(f"m{movie}"),
            "labels": "us|uk" if movie % 3 == 0 else "us",
        }
        for movie in range(MOVIE_COUNT)
    )
    return ratings, movies
