"""The cost of each option and RPC relative to a plain Recommend, and the memory of a worker.

python -m benchmarks.request_costs WORK_DIRECTORY
"""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import typer

from benchmarks.support import pages, workloads
from benchmarks.support.load_generator import measure_call_microseconds
from benchmarks.support.workloads import pin_to_core
from matinee import Client, request_builders
from matinee.request_builders import find_similar_movies, predict_ratings, recommend, search_movies
from matinee.v1 import types_pb2
from matinee.v1.types_pb2 import Feedback, Filter, Row, Rule

ROUND_COUNT = 3
LIVE_USER_COUNT = 500
REFERENCE = "Recommend"
CATALOG_ROWS = {
    name: Row.Value(name)
    for name in ("ROW_TRENDING", "ROW_POPULAR", "ROW_BECAUSE_YOU_WATCHED", "ROW_NEW")
}
ACTIVITY_ROWS = {name: Row.Value(name) for name in ("ROW_CONTINUE_WATCHING", "ROW_SAVED")}
HOME_PAGE_ROWS = [
    types_pb2.ROW_CONTINUE_WATCHING,
    types_pb2.ROW_UNSPECIFIED,
    types_pb2.ROW_TRENDING,
    types_pb2.ROW_BECAUSE_YOU_WATCHED,
    types_pb2.ROW_BECAUSE_YOU_WATCHED,
    types_pb2.ROW_NEW,
]


def build_request_factories(version):
    """Map each row label to a function that builds the call for a user id."""
    rng = np.random.default_rng(0)
    popular_movies = [version.get_movie(int(index)) for index in version.popularity_order[:2000]]

    def sample_movie_ids(count):
        return [popular_movies[i].movie_id for i in rng.choice(2000, count, replace=False)]

    def build_filter_case(**fields):
        return lambda user: recommend(user, filter=Filter(**fields))

    def build_rule_case(boost=None, pin_position=None, **fields):
        """A stored rule would change every other case. A previewed one adds only its decoding."""
        rule = Rule(name="rule", filter=Filter(**fields), boost=boost, pin_position=pin_position)
        return lambda user: recommend(user, preview_rules=[rule])

    def select_active_user():
        return f"active-{rng.integers(LIVE_USER_COUNT)}"

    def build_home_page(_):
        user = select_active_user()
        requests = [recommend(user, row=row).request for row in HOME_PAGE_ROWS]
        return request_builders.batch_recommend(requests, distinct=True)

    return {
        REFERENCE: recommend,
        "filter: one genre": build_filter_case(genres=["Drama"]),
        "filter: one label and `min_year`": build_filter_case(labels=["region:1"], min_year=1990),
        "filter: a label of 12 movies": build_filter_case(labels=["rare"]),
        "filter: 20 excluded movies": build_filter_case(exclude_movie_ids=sample_movie_ids(20)),
        "`diversity`": lambda user: recommend(user, diversity=0.3),
        "`exploration`": lambda user: recommend(user, exploration=0.2),
        "a group of two": lambda user: recommend(user, group_user_ids=[version.user_ids[0]]),
        **{name: partial(recommend, row=row) for name, row in CATALOG_ROWS.items()},
        "ROW_WATCH_AGAIN": partial(recommend, row=types_pb2.ROW_WATCH_AGAIN),
        **{
            name: lambda _, row=row: recommend(select_active_user(), row=row)
            for name, row in ACTIVITY_ROWS.items()
        },
        "a home page of six rows": build_home_page,
        "30 ignored movies": lambda _: recommend(f"shown-{rng.integers(LIVE_USER_COUNT)}"),
        "rule: pin a movie": build_rule_case(movie_ids=sample_movie_ids(1), pin_position=1),
        "rule: boost a genre": build_rule_case(genres=["Western"], boost=3),
        "rule: bury a genre": build_rule_case(genres=["Drama"], boost=0.1),
        "`explain`": lambda user: recommend(user, explain=True),
        "user with live feedback": lambda _: recommend(f"live-{rng.integers(LIVE_USER_COUNT)}"),
        "`min_predicted_rating` 3.5": build_filter_case(min_predicted_rating=3.5),
        "`count` 100": lambda user: recommend(user, 100),
        "`history` of 20 ratings": lambda _: recommend(
            history=dict.fromkeys(sample_movie_ids(20), 4.5)
        ),
        "no history": lambda _: recommend(),
        "PredictRatings, 20 movies": lambda user: predict_ratings(user, sample_movie_ids(20)),
        "FindSimilarMovies": lambda _: find_similar_movies(*sample_movie_ids(1)),
        "SearchMovies": lambda _: search_movies(popular_movies[rng.integers(2000)].title),
        "GetUserProfile": request_builders.get_user_profile,
    }


def record_live_feedback(address, version):
    rng = np.random.default_rng(1)
    ratings = [{"rating": 4}] * 20
    activity = [{"rating": 5}] * 5 + [{"progress": 0.5}] * 5 + [{"action": "ACTION_SAVE"}] * 10
    with Client(address) as client:
        for kind, events in {"live": ratings, "shown": ratings, "active": activity}.items():
            client.record_feedback(
                Feedback(user_id=f"{kind}-{user}", movie_id=version.movie_ids[int(movie)], **fields)
                for user in range(LIVE_USER_COUNT)
                for movie, fields in zip(
                    rng.choice(version.popularity_order[:2000], 20, replace=False),
                    events,
                    strict=True,
                )
            )
        for kind, user in product(("live", "active"), range(LIVE_USER_COUNT)):
            client.recommend(f"{kind}-{user}")  # A user's first read after a write folds them in.
        for user_id in (f"shown-{user}" for user in range(LIVE_USER_COUNT)):
            for shown in [client.recommend(user_id, 30) for _ in range(4)]:
                movie_ids = [movie.movie_id for movie in shown.recommendations]
                client.record_impressions(user_id, shown.recommendation_id, movie_ids)


def measure_costs(repository_path, seconds):
    version = workloads.open_live_version(repository_path)
    users = np.random.default_rng(0).choice(list(version.user_ids), 4000).tolist()
    factories = build_request_factories(version)
    calls = [list(map(factory, users)) for factory in factories.values()]
    with pin_to_core(0), workloads.serve_copy(repository_path) as server:
        record_live_feedback(server.address, version)
        with pin_to_core(-1):
            measure = partial(measure_call_microseconds, server.address, seconds=seconds)
            timings = np.array([list(map(measure, calls)) for _ in range(ROUND_COUNT)])
    ratios = np.median(timings / timings[:, :1], axis=0)
    costs = {label: f"{ratio:.2f}" for label, ratio in zip(factories, ratios, strict=True)}
    return costs | {REFERENCE: f"{np.median(timings[:, 0]):.0f} µs"}


def measure_worker_megabytes(repository_path, seconds):
    """Return the private memory of the larger of two workers, after both have served load."""
    version = workloads.open_live_version(repository_path)
    calls = [recommend(user_id) for user_id in version.user_ids]
    with workloads.serve_copy(repository_path, "--workers", 2) as server:
        for _ in range(8):  # A worker is chosen for each connection.
            measure_call_microseconds(server.address, calls, seconds)
        return max(map(workloads.read_private_megabytes, server.list_worker_pids()))


def main(
    work_directory: Path,
    models: str = "biased-mf,two-stage",
    sizes: str = "10000,1000000",
    seconds: float = 0.4,
):
    columns = {}
    for movies, model in product(map(int, sizes.split(",")), models.split(",")):
        directory = workloads.train_cached(work_directory, model, movies)
        memory = {"private MB per worker": round(measure_worker_megabytes(directory, seconds))}
        columns[f"{model}, {movies:,} movies"] = measure_costs(directory, seconds) | memory
    text = """# Request costs

Generated by `python -m benchmarks.request_costs`. Costs are the server's time per call, as
multiples of a plain Recommend's."""
    pages.write_page("request-costs", f"{text}\n\n{pages.format_columns(columns)}")


if __name__ == "__main__":
    typer.run(main)
