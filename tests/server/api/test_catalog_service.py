"""CatalogService, through the Python client and a real server process."""

import math
import shutil
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from matinee import Client, Filter, Movie, MovieQuery, Row, Rule
from tests.support.server_process import run_server

PAST, FUTURE = datetime(2020, 1, 2, 3, 4, 5, 678_901, UTC), datetime.now(UTC) + timedelta(days=9)
DRAMAS = Filter(genres=["Drama"])


@pytest.fixture(scope="module")
def client(trained, tmp_path_factory):
    models = shutil.copytree(trained("popular"), tmp_path_factory.mktemp("catalog") / "models")
    with run_server(models) as server, Client(server.address) as client:
        yield client


def list_recommended_ids(client, *movie_ids):
    response = client.recommend(filter=Filter(movie_ids=movie_ids))
    return {movie.movie_id for movie in response.recommendations}


def list_all_movies(client, **options):
    return [movie for page in client.iterate_movie_pages(**options) for movie in page.movies]


def test_get_movies_returns_every_upserted_field(client):
    movie = Movie(
        movie_id="whole",
        title="Whole",
        year=2001,
        genres=["Drama"],
        tags=["A Person"],
        labels=["uk"],
        available_from=PAST,
        available_until=FUTURE,
        attributes={"poster_url": "<b>é", "empty": ""},
    )
    client.upsert_movies([movie])
    client.set_movies_hidden(["whole"])
    response = client.get_movies(["absent", "whole"])
    movie.hidden = True
    assert (response.movies, response.unknown_movie_ids) == ([movie], ["absent"])
    assert list_all_movies(client, hidden_only=True) == [movie]


def test_update_mask_keeps_other_fields_and_is_atomic(client):
    (expected,) = client.get_movies(["m1"]).movies
    client.upsert_movies(
        [Movie(movie_id="m1", available_from=PAST)], update_mask=["available_from"]
    )
    client.upsert_movies([Movie(movie_id="m1", labels=["uk"], year=-1)], update_mask=["labels"])
    expected.ClearField("labels")
    expected.MergeFrom(Movie(labels=["uk"], available_from=PAST))
    assert expected.title
    with pytest.raises(grpc.RpcError, match=r"movies\[1\].movie_id") as error:
        client.upsert_movies([Movie(movie_id="m1"), Movie(movie_id="typo")], update_mask=["title"])
    assert error.value.code() == grpc.StatusCode.NOT_FOUND
    with pytest.raises(grpc.RpcError, match=r"movies\[0\].available_until: must be later"):
        client.upsert_movies(
            [Movie(movie_id="m1", available_until=PAST)], update_mask=["available_until"]
        )
    assert client.get_movies(["m1"]).movies == [expected]


def test_deleted_and_unavailable_movies_are_in_no_list(client):
    assert client.delete_movies(["m2", "absent"]).unknown_movie_ids == ["absent"]
    client.upsert_movies(
        [Movie(movie_id="m3", available_from=FUTURE), Movie(movie_id="m4", available_until=PAST)]
    )
    assert list_recommended_ids(client, "m2", "m3", "m4", "m5") == {"m5"}
    assert client.get_movies(["m2", "m3"]).unknown_movie_ids == ["m2"]
    client.upsert_movies([Movie(movie_id="m2"), Movie(movie_id="m3")])
    assert list_recommended_ids(client, "m2", "m3", "m4") == {"m2", "m3"}


def test_list_movies_pages_by_count_and_by_size(client):
    tags = [f"{number:0250}" for number in range(32)]
    large_ids = [f"large {number}" for number in range(600)]
    client.upsert_movies([Movie(movie_id=movie_id, tags=tags) for movie_id in large_ids])
    first_page = client.list_movies(page_size=1000)
    assert len(first_page.movies) < first_page.total_size < 1000
    movies = list_all_movies(client, page_size=1000)
    assert movies == list_all_movies(client, page_size=17)
    assert len({movie.movie_id for movie in movies}) == len(movies) == first_page.total_size
    with pytest.raises(grpc.RpcError, match="movie_ids: the reply would be over 4 MiB"):
        client.get_movies(large_ids)
    client.delete_movies(large_ids)
    assert client.list_movies().total_size == len(movies) - len(large_ids)


def test_match_movies_prefers_no_match_to_a_wrong_one(client):
    titles = ["Sabrina (1954)", "Sabrina (1995)", "Star Wars: A New Hope (1977)", "Secret (2000)"]
    client.upsert_movies([Movie(movie_id=title, title=title) for title in titles])
    client.set_movies_hidden(titles[3:])
    entries = [("sabrina", 1955), ("Star Wars", 1977), ("Sabrina", None), ("Secret", 2000), ("", 1)]
    matches = client.match_movies(MovieQuery(title=t, year=year) for t, year in entries).matches
    client.set_movies_hidden(titles[3:], False)
    assert [match.movie.movie_id for match in matches] == [titles[0], titles[2], "", "", ""]
    assert [match.ambiguous for match in matches] == [False, False, True, False, False]


def test_rules_are_listed_as_they_were_written(client):
    pin = Rule(
        name="pin",
        filter=Filter(movie_ids=["m1"], min_year=0),
        pin_position=2,
        rows=[Row.ROW_NEW],
        start_time=PAST,
        end_time=FUTURE,
    )
    bury = Rule(name="bury", filter=DRAMAS, boost=0.1)
    client.upsert_rules([pin, bury])
    assert client.list_rules().rules == [bury, pin]
    client.delete_rules(["pin", "absent"])
    assert client.list_rules().rules == [bury]
    client.delete_rules(["bury"])


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": "", "boost": 2}, "name"),
        ({"name": "valid", "boost": 2}, "name"),
        ({}, "effect"),
        ({"boost": math.nan}, "boost"),
        ({"boost": 0}, "boost"),
        ({"pin_position": 0}, "pin_position"),
        ({"boost": 2, "filter": None}, "filter"),
        ({"boost": 2, "filter": Filter(movie_ids=["x" * 200] * 200)}, "filter"),
        ({"boost": 2, "filter": Filter(include_watched=True)}, "filter.include_watched"),
        ({"boost": 2, "rows": [99]}, "rows"),
        ({"boost": 2, "start_time": FUTURE, "end_time": PAST}, "end_time"),
        ({"boost": 2, "start_time": {"seconds": 2**60}}, "start_time"),
    ],
)
def test_upsert_rules_names_the_invalid_field_and_stores_nothing(client, fields, field):
    valid = Rule(name="valid", filter=DRAMAS, boost=2)
    with pytest.raises(grpc.RpcError) as error:
        client.upsert_rules([valid, Rule(**{"name": "invalid", "filter": DRAMAS} | fields)])
    assert error.value.details().startswith(f"rules[1].{field}: ")
    assert not client.list_rules().rules


@pytest.mark.parametrize(
    ("method", "arguments", "field"),
    [
        ("upsert_movies", {"movies": [], "update_mask": ["hidden"]}, "update_mask"),
        (
            "upsert_movies",
            {"movies": [Movie(movie_id="a", attributes={"k": "v" * 4096})]},
            "movies[0].attributes",
        ),
        (
            "upsert_movies",
            {"movies": [Movie(movie_id="a", attributes={"k": "\0"})]},
            "movies[0].attributes",
        ),
        ("get_movies", {"movie_ids": ["a"] * 1001}, "movie_ids"),
        ("list_movies", {"page_size": -1}, "page_size"),
        ("list_movies", {"page_token": "nonsense"}, "page_token"),
        ("match_movies", {"entries": [MovieQuery()] * 1001}, "entries"),
        ("delete_rules", {"names": [""]}, "names"),
    ],
)
def test_invalid_request_names_the_field(client, method, arguments, field):
    with pytest.raises(grpc.RpcError) as error:
        getattr(client, method)(**arguments)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert error.value.details().startswith(f"{field}: ")
