import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from matinee import Filter
from matinee.v1.types_pb2 import ROW_POPULAR
from matinee_export.errors import InputError
from matinee_workflows import load_model, recommend, train
from matinee_workflows.inference import frame_model
from tests.support.planted_data import MOVIE_COUNT, generate_planted_ratings


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A repository whose ids are numbers."""
    path = tmp_path_factory.mktemp("numeric") / "models"
    ratings, movies = (
        frame.with_columns(pl.col("^.*_id$").str.slice(1).cast(pl.Int64))
        for frame in generate_planted_ratings()
    )
    train(ratings, path, movies=movies, model="biased-mf")
    return path


@pytest.fixture(scope="module")
def model(models):
    return load_model(models)


def test_recommend_movies_gives_the_servers_lists_for_any_kind_of_id(models, model):
    frame = model.recommend_movies(["5", 6, np.int32(7), "unknown"])
    for user_id in ("5", "6", "7", "unknown"):
        rows, expected = frame.filter(user_id=user_id), recommend(models, user_id).recommendations
        assert rows.select("movie_id", "title").rows() == [(m.movie_id, m.title) for m in expected]
        assert rows["rank"].to_list() == [*range(1, 11)]
        assert rows["personal"].all() == (user_id != "unknown")
    for user_ids in (56, "56", pl.Series([56]), pd.Series([56]), np.array([56])):
        assert model.recommend_movies(user_ids, 1)["user_id"].to_list() == ["56"]


def test_an_empty_result_keeps_its_columns(model):
    schema = model.recommend_movies(5).schema
    assert model.recommend_movies([]).schema == schema
    assert model.recommend_movies(5, filter=Filter(min_year=3000)).schema == schema


def test_recommend_movies_takes_a_history_and_explains(model):
    frame = model.recommend_movies(history={1: 5, "5": 5, 9: 5, 2: 1}, count=3, explain=True)
    assert (frame["movie_id"].cast(int) % 4 == 1).all()
    assert "Picture 1 (1981)" in frame["reasons"].explode()


@pytest.mark.parametrize("user_id", [5.0, None, True, b"5"])
def test_an_ambiguous_id_is_refused(model, user_id):
    with pytest.raises(InputError, match="string or an integer"):
        model.recommend_movies([user_id])


def test_similarity_is_the_inner_product_of_embeddings(model):
    embeddings, similar = model.get_movie_embeddings(), model.find_similar_movies(5, 3)
    assert len(embeddings) == MOVIE_COUNT
    vectors = dict(zip(embeddings["movie_id"], embeddings["embedding"].to_numpy(), strict=True))
    expected = [vectors["5"] @ vectors[movie_id] for movie_id in similar["movie_id"]]
    assert similar["similarity"].to_list() == pytest.approx(expected, abs=1e-5)


def test_search_movies_forgives_a_typing_error(model):
    assert model.search_movies("pictrue 157").row(0) == ("157", "Picture 157 (1989)", 1989)


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame])
def test_predict_ratings_keeps_the_order_of_pairs(model, frame_type):
    frame = model.predict_ratings(frame_type({"userId": [1, 1, 999, 1], "movieId": [5, 6, 5, 999]}))
    assert frame["basis"].to_list() == ["personal", "personal", "popular", None]
    assert frame["predicted_rating"][0] > 3.5 > frame["predicted_rating"][1]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_call_shows_progress_only_on_a_terminal(model, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(frame_model, "_USERS_PER_STEP", 2)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert model.recommend_movies(range(5), 1)["user_id"].to_list() == [*"01234"]
    assert ("recommending" in capsys.readouterr().err) == is_terminal


def test_recommend_movies_accepts_pandas_history_and_row_name(model):
    expected = model.recommend_movies(history={1: 5, 2: None})
    assert model.recommend_movies(history=pd.Series({1: 5, 2: None})).equals(expected)
    expected = model.recommend_movies(5, row=ROW_POPULAR)
    assert model.recommend_movies(5, row="popular").equals(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user_ids": pd.DataFrame({"user_id": [5]})}, "user_ids must be a column"),
        ({"history": [1, 2]}, "history must map movie ids"),
        ({"row": "best"}, "row must be one of trending, popular"),
    ],
)
def test_recommend_movies_names_invalid_argument(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.recommend_movies(**arguments)
