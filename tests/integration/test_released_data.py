"""A repository of an earlier release opens, and gives the responses that it gave then.

Each archive holds a `two-stage` version and a SQLite store with every kind of write. Commit 8cd0c1f
wrote format 2 and schema 1, and commit 026909a format 3 and schema 2. Never regenerate one: a later
format gets an archive of its own.
"""

import json
import shutil
from pathlib import Path

import pytest

import matinee_workflows
from matinee import Action, Basis, Client, Filter, Movie, Row
from matinee_export.format.model_version import ModelVersion
from tests.support.planted_data import generate_planted_ratings
from tests.support.server_process import run_server

FIXTURES = Path(__file__).parents[1] / "fixtures"
ADDED_MOVIE = Movie(
    movie_id="added",
    title="Added Picture",
    year=2021,
    genres=["Comedy"],
    tags=["satire"],
    labels=["uk"],
)
EXPECTED_LISTS = {
    "format-2-schema-1": {
        "u0": {"m40": 4.393, "m140": 4.455, "m36": 4.416},
        "u1": {"m121": 4.547, "m49": 4.183, "m61": 4.32},
        "u2": {"m0": 2.325, "m44": 2.239, "m121": 2.471},
        "u3": {"m131": 4.402, "m43": 4.341, "m79": 4.543},
        "new-user": {"m121": 4.63, "m33": 4.451, "m81": 4.448},
    },
    "format-3-schema-2": {
        "u0": {"m84": 4.386, "m100": 4.549, "m120": 4.577},
        "u1": {"m157": 4.263, "m153": 4.263, "m69": 4.465},
        "u2": {"m5": 2.279, "m1": 2.237, "m35": 2.318},
        "u3": {"m39": 4.486, "m99": 4.572, "m119": 4.365},
        "new-user": {"m101": 3.925, "m49": 4.0, "m133": 4.02},
    },
}
EXPECTED_SIMILAR_IDS = {
    "format-2-schema-1": ["m41", "m25", "m81"],
    "format-3-schema-2": ["m41", "m49", "m45"],
}


@pytest.fixture(params=EXPECTED_LISTS)
def archive_name(request):
    return request.param


@pytest.fixture
def repository(tmp_path, archive_name):
    shutil.unpack_archive(FIXTURES / f"{archive_name}.tar.xz", tmp_path, filter="data")
    return tmp_path


def assert_stored_changes_apply(client):
    def get_ratings(user_id):
        return {
            entry.movie_id: entry.rating if entry.HasField("rating") else None
            for entry in client.get_user_profile(user_id).feedback
        }

    assert get_ratings("new-user") == {"m5": None, "m2": pytest.approx(1.8), "m1": 5}
    assert get_ratings("u1")["added"] == 4
    assert get_ratings("u2") == {}
    assert client.recommend("u2").basis == Basis.BASIS_POPULAR
    assert len(get_ratings("u3")) == 29
    assert "m55" not in get_ratings("u3")
    assert list(client.search_movies("added").movies) == [ADDED_MOVIE]
    assert not client.recommend("u0", filter=Filter(movie_ids=["m128"])).recommendations


def test_server_returns_the_released_responses(repository, archive_name):
    with run_server(repository) as server, Client(server.address) as client:
        for user_id, expected in EXPECTED_LISTS[archive_name].items():
            movies = client.recommend(user_id, 3).recommendations
            assert [movie.movie_id for movie in movies] == list(expected)
            ratings = [movie.predicted_rating for movie in movies]
            assert ratings == pytest.approx(list(expected.values()), abs=2e-3)
        similar = client.find_similar_movies("m1", 3).recommendations
        assert [movie.movie_id for movie in similar] == EXPECTED_SIMILAR_IDS[archive_name]
        assert_stored_changes_apply(client)


def test_migrated_store_exports_old_feedback_and_accepts_new_writes(repository):
    with run_server(repository) as server, Client(server.address) as client:
        client.record_action("new-user", "m7", Action.ACTION_SAVE)
        client.record_impressions("new-user", client.recommend("u0").recommendation_id, ["m8"])
        client.merge_users("new-user", "account")
        export = client.export_user("account")
        assert [entry.movie_id for entry in export.feedback] == ["m1", "m2", "m5", "m7"]
        assert [impression.movie_ids for impression in export.impressions] == [["m8"]]
        saved = client.recommend("account", row=Row.ROW_SAVED).recommendations
        assert [movie.movie_id for movie in saved] == ["m7"]


def test_train_learns_from_the_released_store(repository, archive_name):
    ratings, movies = generate_planted_ratings()
    # None keeps the released model and its settings. That is slow, so one archive covers it.
    model = None if archive_name == "format-2-schema-1" else "biased-mf"
    matinee_workflows.train(ratings, repository, movies=movies, model=model)
    with run_server(repository) as server, Client(server.address) as client:
        assert_stored_changes_apply(client)


@pytest.mark.parametrize("archive_name", ["format-2-schema-1"])
def test_manifest_loses_no_released_key(repository):
    (path,) = (repository / "versions").iterdir()
    stored = json.loads((path / "manifest.json").read_bytes())
    stored["retrieval"] |= {"probes": 3, "shortlist_reach": 2}
    stored["likeness"] = {"candidates": 160, "probes": 5}
    (path / "manifest.json").write_text(json.dumps(stored))
    assert json.loads(ModelVersion(path).manifest.model_dump_json()).items() >= stored.items()
