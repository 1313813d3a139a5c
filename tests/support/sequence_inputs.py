"""The data set and the Hypothesis strategies of test_promises.py."""

import random

from hypothesis import strategies as st

from matinee.v1 import types_pb2
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from tests.support.reference_feedback import THUMBS, Event

SCALES = (RatingScale(1, 5), RatingScale(-10, 10))
GENRES, LABELS, YEARS = ("Comedy", "Drama", "Horror"), ("us", "uk"), (1980, 1995, 2010)
FRACTIONS = (0.0, 0.25, 0.75, 1.0)
TAGS = ("heist", "space")
OWN_ROWS = (types_pb2.ROW_CONTINUE_WATCHING, types_pb2.ROW_WATCH_AGAIN, types_pb2.ROW_SAVED)
RULE_NAMES = ("first", "second", "third")
# Few ids, so that steps collide. m29 has no ratings, and "unknown" is never in the catalog.
USER_IDS = ("user-00", "user-01", "user-02", "user-new")
MOVIE_IDS = ("m0", "m1", "m2", "m29", "new", "unknown")
FILE_TIME = 1_001

MOVIES = [
    Movie(
        f"m{n}",
        f"Picture {n}",
        YEARS[n // 10],
        (GENRES[n % 3],),
        tags=TAGS[n % 4 :][:1],
        labels=LABELS[: 1 + n % 2],
    )
    for n in range(30)
]
_generator = random.Random(0)
ROWS = [
    Event(f"user-{user:02}", f"m{movie}", _generator.choice(FRACTIONS), FILE_TIME)
    for user in range(20)
    for movie in (0, 1, *_generator.sample(range(2, 28), 8))
]
TRUNCATED_ROW_COUNT = 80


def build_subset_strategy(values, max_size=2):
    return st.lists(st.sampled_from(values), max_size=max_size, unique=True).map(tuple)


user_ids, movie_ids = st.sampled_from(USER_IDS), st.sampled_from(MOVIE_IDS)
list_indices = st.integers(0, 59)  # Taken modulo a list's length.
# A time of 60 or less is relative to the server's clock. None is unset.
event_times = st.sampled_from([None, None, FILE_TIME - 1, FILE_TIME, FILE_TIME + 1, -2, 0, 60])
window_bounds = st.sampled_from([None, None, -2, 0, 3])
progress_values = st.sampled_from([0.0, 0.5, 0.75, 0.9375, 1.0])
actions = st.sampled_from(types_pb2.Action.values()[1:])
ratings = st.sampled_from([None, None, *FRACTIONS, *THUMBS])
# The fields of an `Event` after `movie_id`.
event_details = st.one_of(
    st.tuples(ratings, event_times),
    st.tuples(st.none(), event_times, actions),
    st.tuples(st.none() | ratings, event_times, st.just(0), progress_values),
)
feedback_entries = st.builds(
    lambda *ids, details: (*ids, *details), user_ids, movie_ids, details=event_details
)
movies = st.builds(
    lambda **fields: Movie(**fields),  # Given the class, Hypothesis would fill in the other fields.
    movie_id=st.sampled_from(MOVIE_IDS[:-1]),
    title=st.sampled_from(["Picture A", "Picture B"]),
    year=st.sampled_from([None, *YEARS]),
    genres=build_subset_strategy(GENRES),
    tags=build_subset_strategy(TAGS),
    labels=build_subset_strategy(LABELS),
)
update_masks = st.lists(
    st.sampled_from(["title", "year", "genres", "tags", "labels"]), min_size=1, unique=True
)
_FILTER_FIELDS = {
    "genres": build_subset_strategy(GENRES),
    "exclude_genres": build_subset_strategy(GENRES, 1),
    "labels": build_subset_strategy(LABELS),
    "any_labels": build_subset_strategy(LABELS),
    "exclude_labels": st.just(LABELS[1:]),
    "tags": build_subset_strategy(TAGS),
    "min_year": st.sampled_from(YEARS),
    "max_year": st.sampled_from(YEARS[1:]),
    "movie_ids": build_subset_strategy(MOVIE_IDS, 6),
    "exclude_movie_ids": build_subset_strategy(MOVIE_IDS),
    "include_watched": st.just(True),
}
# More fields would leave most lists empty.
filters = build_subset_strategy(list(_FILTER_FIELDS), 3).flatmap(
    lambda names: st.fixed_dictionaries({name: _FILTER_FIELDS[name] for name in names})
)
rows = st.sampled_from(types_pb2.Row.values())
# The fields of a `Rule`, without its time window.
rules = st.builds(
    lambda effect, **fields: effect | fields,
    effect=st.sampled_from(
        [{"pin_position": n} for n in (1, 3, 12)] + [{"boost": 1e6}, {"boost": 1e-6}]
    ),
    name=st.sampled_from(RULE_NAMES),
    filter=st.sampled_from(
        [{"movie_ids": MOVIE_IDS}, {"movie_ids": ["m2"]}, {"genres": ["Drama"]}, {"tags": TAGS}]
    ),
    rows=st.just([]) | st.lists(rows, max_size=3, unique=True),
)
# The fields of a `RecommendRequest`.
list_requests = st.fixed_dictionaries(
    {"user_id": user_ids, "count": st.integers(2, 15), "filter": filters, "row": rows},
    optional={
        "diversity": st.just(0.5),
        "exploration": st.sampled_from([0.2, 1]),
        "group_user_ids": build_subset_strategy(USER_IDS),
        "preview_rules": st.lists(rules, max_size=1),
        "ignored_rules": build_subset_strategy(RULE_NAMES, 1),
    },
).map(lambda fields: fields | {"group_user_ids": ()} if fields["row"] in OWN_ROWS else fields)
user_id_pairs = st.permutations(USER_IDS).map(lambda ids: tuple(ids[:2]))
# A rule's name and arguments.
concurrent_writes = st.one_of(
    st.none(),
    st.tuples(st.just("record_feedback"), st.lists(feedback_entries, min_size=1, max_size=3)),
    st.tuples(st.just("delete_feedback"), user_ids, movie_ids),
    st.tuples(st.just("delete_user"), user_ids),
    st.tuples(st.just("merge_users"), user_id_pairs),
    st.tuples(st.just("upsert_movie"), movies),
    st.tuples(st.just("delete_movie"), movie_ids),
)
