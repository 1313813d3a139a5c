"""myFM, Surprise, implicit and EASE. Runs in the baseline venv, without Matinee.

    python recommenders.py BASELINE SETTINGS_AS_JSON INPUT.npz OUTPUT.npz

The output has the `seconds` of the fit, and either `ratings` for the test pairs or `lists`.
"""

import json
import os
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

LIST_LENGTH = 10


@contextmanager
def record_seconds(outputs):
    start = time.perf_counter()
    yield
    outputs["seconds"] = time.perf_counter() - start


def build_matrix(data, values):
    values = np.broadcast_to(values, data.users.shape).astype(np.float32)
    return sparse.csr_matrix((values, (data.users, data.movies)), tuple(data.shape))


def select_top_unwatched(data, scores):
    scores[data.users, data.movies] = -np.inf
    return np.argsort(-scores, axis=1, kind="stable")[:, :LIST_LENGTH]


def run_myfm(data, outputs, rank, draws):
    """A Gibbs-sampled factorization machine, with implicit features on both sides."""
    from myfm import MyFMRegressor, RelationBlock

    def build_features(watched):
        scales = np.maximum(watched.getnnz(axis=1), 1) ** -0.5
        return [sparse.identity(len(scales)), sparse.diags(scales) @ watched]

    watched = build_matrix(data, 1)
    user_features = build_features(watched)
    movie_features = [
        *build_features(watched.T.tocsr()),
        *(sparse.csr_matrix(part) for part in (data.genres, data.periods) if part.size),
    ]
    user_rows, movie_rows = (
        sparse.hstack(parts).tocsr() for parts in (user_features, movie_features)
    )

    def build_blocks(users, movies):
        return [RelationBlock(users, user_rows), RelationBlock(movies, movie_rows)]

    model = MyFMRegressor(rank, random_seed=int(data.seed))
    train_set = build_blocks(data.users, data.movies)
    groups = [part.shape[1] for part in (*user_features, *movie_features)]
    with record_seconds(outputs):
        model.fit(None, data.ratings, X_rel=train_set, n_iter=draws, group_shapes=groups)
    outputs["ratings"] = model.predict(None, X_rel=build_blocks(data.test_users, data.test_movies))


def run_surprise(data, outputs, algorithm, **settings):
    import surprise
    from pandas import DataFrame

    ratings = DataFrame({"user": data.users, "movie": data.movies, "rating": data.ratings})
    reader = surprise.Reader(rating_scale=(data.ratings.min(), data.ratings.max()))
    train_set = surprise.Dataset.load_from_df(ratings, reader).build_full_trainset()
    np.random.seed(data.seed)
    model = getattr(surprise, algorithm)(**settings)
    with record_seconds(outputs):
        model.fit(train_set)
    pairs = zip(data.test_users.tolist(), data.test_movies.tolist(), strict=True)
    outputs["ratings"] = [model.predict(user, movie).est for user, movie in pairs]


def run_implicit(data, outputs, ridge, liked_weight, other_weight):
    from implicit.cpu.als import AlternatingLeastSquares

    confidences = build_matrix(data, np.where(data.liked, liked_weight, other_weight))
    with threadpool_limits(1, "blas"):  # As its manual asks; it has threads of its own.
        model = AlternatingLeastSquares(
            64, ridge, iterations=10, num_threads=os.cpu_count(), random_state=int(data.seed)
        )
        with record_seconds(outputs):
            model.fit(confidences, show_progress=False)
    outputs["lists"] = select_top_unwatched(data, model.user_factors @ model.item_factors.T)


def run_ease(data, outputs, ridge, other_weight):
    """Steck 2019. With fewer users than movies, Woodbury's identity is equivalent and faster."""
    matrix = build_matrix(data, np.where(data.liked, 1, other_weight))
    users, movies, watched = *matrix.shape, matrix.toarray()
    with record_seconds(outputs):
        if users < movies:
            solved = linalg.inv(watched @ watched.T + ridge * np.eye(users)) @ watched
            diagonal = (1 - (watched * solved).sum(0)) / ridge
        else:
            gram = (matrix.T @ matrix).toarray()
            inverse = linalg.inv(gram + ridge * np.eye(movies, dtype=np.float32))
            solved, diagonal = matrix @ inverse, inverse.diagonal()
    outputs["lists"] = select_top_unwatched(data, watched - solved / diagonal)


if __name__ == "__main__":
    baseline, settings, input_path, output_path = sys.argv[1:]
    outputs = {}
    runs = {"myfm": run_myfm, "surprise": run_surprise, "implicit": run_implicit, "ease": run_ease}
    runs[baseline](SimpleNamespace(**np.load(input_path)), outputs, **json.loads(settings))
    np.savez(output_path, **outputs)
