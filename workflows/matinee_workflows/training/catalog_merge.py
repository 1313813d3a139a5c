"""Merges the movies file with upserted movies, and with the ids that stored feedback names."""

from collections.abc import Sequence

import polars as pl

from matinee_export.data.movie import Movie
from matinee_export.data.movie_validation import trim_movie
from matinee_training.data.raw_dataset import RawDataset


def merge_movies(
    dataset: RawDataset, stored_movies: Sequence[Movie], stored_events: pl.DataFrame
) -> list[Movie]:
    """Return the movies of `dataset`, overridden by `stored_movies`.

    If there is a catalog, an id that only `stored_events` name is marked as outside it. Its events
    are still trained on, so that they count as soon as the movie is added.
    """
    by_id = {movie.movie_id: movie for movie in dataset.movies if movie.in_catalog}
    has_movies_file = bool(by_id)
    for movie in map(trim_movie, stored_movies):
        # The API has no field for the IMDb id, so an upsert must not clear it.
        imdb_id = movie.imdb_id or by_id.get(movie.movie_id, movie).imdb_id
        by_id[movie.movie_id] = movie._replace(imdb_id=imdb_id)
    file_ids = set(dataset.events["movie_id"].unique())
    # Without a movies file, a few upserts are not a catalog.
    if has_movies_file or 2 * len(file_ids & by_id.keys()) > len(file_ids):
        for movie_id in sorted(set(stored_events["movie_id"].unique()) - file_ids - by_id.keys()):
            by_id[movie_id] = Movie(movie_id, in_catalog=False)
    return list(by_id.values())
