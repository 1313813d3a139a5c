"""The checks between a finished training and the live version."""

import shutil

import polars as pl
import pytest

from matinee.v1.recommender_pb2 import RecommendRequest
from matinee_export.data.rating_scale import THUMB_UP, RatingScale
from matinee_export.format.manifest import MANIFEST_FILE
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import open_store
from matinee_training.data.options import ReadOptions
from matinee_workflows import recommend, train
from matinee_workflows.training.promotion_checks import NotPromotedError
from tests.support.planted_data import START_TIME, generate_planted_ratings

RATINGS, MOVIES = generate_planted_ratings()
LATER = START_TIME + 86_400 * 100
QUICK_TWO_STAGE = {"epochs": 2, "factors": 8, "rating_model": "biased-mf"}


def assert_rejected(repository, reason, ratings=RATINGS, **options):
    with pytest.raises(NotPromotedError, match=reason) as error:
        train(ratings, repository.path, **options)
    name = error.value.manifest.name
    assert repository.get_live_version() != name
    assert repository.read_mark(name) == "rejected"


def record_events(repository, events):
    with open_store(repository) as store:
        store.record_events(events)


def call_once(function):
    """Return a progress callback that calls `function` once, after the data has been read."""
    pending = [function]
    return lambda _event: pending and pending.pop()()


@pytest.mark.parametrize("has_source", [True, False])
def test_truncated_file_is_rejected_despite_stored_events(has_source, repository):
    if not has_source:  # As in a version of format 2.
        name = repository.get_live_version()
        manifest = repository.read_manifest(name)
        manifest.training.source = manifest.training.overrides = None
        (repository.fetch_version(name) / MANIFEST_FILE).write_bytes(manifest.serialize())
    events = (Event(f"new{n // 50}", f"m{n % 50}", 1.0, LATER) for n in range(4000))
    record_events(repository, events)
    assert_rejected(repository, "its file has 600 events, under half of .* 7,200", RATINGS[:600])


def test_stored_events_do_not_raise_the_expected_file_size(tmp_path):
    repository, ratings = ModelRepository(tmp_path), RATINGS[:300]
    train(ratings, tmp_path, model="popular")
    record_events(repository, (Event(f"new{n}", "m1", 1.0, LATER) for n in range(1000)))
    for _ in range(2):
        assert train(ratings, tmp_path).name == repository.get_live_version()


def test_older_file_is_rejected(repository):
    assert_rejected(repository, "older", RATINGS.filter(pl.col("timestamp") < START_TIME + 1.8e6))


@pytest.mark.parametrize(
    ("movies", "field"),
    [
        (MOVIES.drop("labels"), "labels"),
        (MOVIES.drop("genres"), "genres"),
        (MOVIES[:20], "title"),
        (MOVIES.with_columns(movie_id="x" + pl.col("movie_id")), "title"),
    ],
)
def test_version_that_loses_descriptions_is_rejected(movies, field, repository):
    assert_rejected(repository, f"lacks the {field}", movies=movies)


def test_version_that_removes_the_only_label_is_promoted(tmp_path):
    movies = MOVIES.with_columns(labels=pl.when(movie_id="m1").then(pl.lit("uk")))
    train(RATINGS, tmp_path, movies=movies, model="popular")
    manifest = train(RATINGS, tmp_path, movies=MOVIES.drop("labels"))
    assert manifest.name == ModelRepository(tmp_path).get_live_version()


def test_far_worse_lists_are_rejected(trained, tmp_path):
    repository = ModelRepository(shutil.copytree(trained("biased-mf"), tmp_path / "models"))
    assert_rejected(repository, "lists are far worse", model="popular")
    assert train(RATINGS, repository.path, seed=1).name == repository.get_live_version()


def test_train_without_promotion_warns_of_a_failed_check(repository):
    messages = []
    manifest = train(RATINGS[:600], repository.path, promote=False, say=messages.append)
    assert "fails a promotion check" in messages[-1]
    assert repository.read_mark(manifest.name) is None


def test_run_that_read_earlier_does_not_replace_a_later_one(repository):
    report = call_once(lambda: train(RATINGS, repository.path))
    assert_rejected(repository, "has newer data", RATINGS[:6000], report=report)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "content"}, "another model"),
        ({"read_options": ReadOptions(scale=RatingScale(0, 5))}, "another scale"),
    ],
)
def test_run_does_not_undo_a_concurrent_promotion(options, reason, repository):
    concurrent_version = train(RATINGS, repository.path, promote=False, **options).name
    assert_rejected(
        repository, reason, report=call_once(lambda: repository.promote(concurrent_version))
    )


def test_run_is_checked_again_if_the_live_version_changes_before_the_swap(repository, monkeypatch):
    other, promote_if_live = (
        train(RATINGS, repository.path, promote=False).name,
        ModelRepository.promote_if_live,
    )

    def promote_other_first(self, name, expected_live):
        self.promote(other)
        return promote_if_live(self, name, expected_live)

    monkeypatch.setattr(ModelRepository, "promote_if_live", promote_other_first)
    assert train(RATINGS, repository.path).name == repository.get_live_version()
    assert repository.read_pointer().previous[-1] == other


def test_version_is_not_promoted_over_a_damaged_manifest(repository):
    (repository.fetch_version(repository.get_live_version()) / MANIFEST_FILE).write_text("{")
    assert_rejected(repository, "cannot be compared", model="popular")


@pytest.mark.parametrize(
    "thumbs",
    [
        [Event("new", f"m{n}", THUMB_UP, LATER + n) for n in range(10)],
        [Event(f"u{n}", "m159", THUMB_UP, LATER) for n in range(5)],
    ],
)
def test_validation_uses_watches_if_few_events_are_thumbs(thumbs, tmp_path):
    repository = ModelRepository(tmp_path)
    watches = RATINGS.filter(pl.col("rating") > 3).drop("rating")
    expected = train(watches, tmp_path, movies=MOVIES, settings=QUICK_TWO_STAGE).training.validation
    record_events(repository, thumbs)
    validation = train(watches, tmp_path).training.validation
    assert "rmse" not in validation.model
    assert validation.model["ndcg"] == pytest.approx(expected.model["ndcg"], rel=0.1)
    assert validation.baseline["ndcg"] == pytest.approx(expected.baseline["ndcg"], abs=0.02)


def test_ranking_uses_watches_if_few_events_have_ratings(tmp_path):
    events = RATINGS.with_columns(rating=pl.when(pl.int_range(pl.len()) < 5).then("rating"))
    lists = []
    for caution in (0, 20):
        path, settings = tmp_path / str(caution), {**QUICK_TWO_STAGE, "caution": caution}
        train(events, path, settings=settings)
        response = recommend(path, RecommendRequest(user_id="u1"))
        lists.append({movie.movie_id: movie.score for movie in response.recommendations})
    # Retrieval still applies `caution` to smoothed like rates, which five ratings barely move.
    assert lists[0] == pytest.approx(lists[1], rel=0.02)
