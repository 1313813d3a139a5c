"""Deletions hold for every version, whatever the times in the training file."""

import time

import polars as pl

from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.engine.engine import Engine
from matinee_server.store import open_store
from matinee_workflows import train


def test_deleted_future_rows_stay_deleted_after_retraining_and_rollback(tmp_path):
    future_time = int(time.time()) + 3 * 3600
    rows = [(f"u{u}", f"m{m}", 1 + (u + m) % 5, future_time) for u in range(4) for m in range(3)]
    ratings = pl.DataFrame(rows, ["user_id", "movie_id", "rating", "timestamp"], orient="row")
    repository = ModelRepository(tmp_path)
    manifests = [train(ratings, tmp_path, model="popular", promote=False)]
    with open_store(repository) as store:
        store.record_events([Event("u0", "m0", 1.0, time.time() + 290)])
        store.delete_user("u0")
        store.delete_feedback("u1", "m0")
        store.record_events([new_event := Event("u0", "m1", 0.75, time.time())])
        manifests.append(train(ratings, tmp_path, model="popular", promote=False))
        for manifest in manifests:
            engine = Engine(ModelVersion(repository.fetch_version(manifest.name)))
            engine.apply_changes(store.read_changes_for(manifest))
            assert engine.get_user_profile("u0").events == [new_event]
            assert [e.movie_id for e in engine.get_user_profile("u1").events] == ["m1", "m2"]
