"""Movies and rules in the store."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from matinee_export.data.movie import Movie
from matinee_server.domain.errors import RequestError
from matinee_server.domain.filters import Filter
from matinee_server.domain.rows import Row
from matinee_server.domain.rules import Rule
from tests.support.versions import make_manifest

RULE = Rule("pin", Filter(tags=("é",), min_year=0), None, 1, (Row.NEW,), 1.5, 2.5)


def test_movies_keep_every_field_and_deletions_replicate(store):
    movie = Movie("m", available_from=1.5, available_until=2.5, attributes=(("key", "value"),))
    assert store.upsert_movies([movie]).movies == [movie]
    assert store.delete_movies(["m"]).movies == [Movie("m", in_catalog=False)]


def test_update_movies_loses_no_concurrent_update(store):
    def add_label(label):
        def update(stored):
            movie = stored.get("m", Movie("m"))
            return [movie._replace(labels=(*movie.labels, label))]

        store.update_movies(["m"], update)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(add_label, "abcdefgh"))
    assert sorted(store.read_changes_since(0).movies[0].labels) == list("abcdefgh")


def test_backlog_has_all_rules_whatever_the_checkpoint(store):
    store.upsert_rules([RULE, RULE._replace(name="deleted")])
    assert store.delete_rules(["deleted"]).rules == {"deleted": None}
    manifest = make_manifest(store_id=store.id, revision=2)
    assert store.read_changes_for(manifest).rules == {"pin": RULE, "deleted": None}


def test_upsert_rules_stores_nothing_past_the_limit(store, monkeypatch):
    monkeypatch.setattr("matinee_server.store.catalog_writes.MAX_RULES", 2)
    first, second, third = (RULE._replace(name=name) for name in "abc")
    store.upsert_rules([first])
    with pytest.raises(RequestError, match="rules: would make more than 2"):
        store.upsert_rules([second, third])
    assert list(store.read_changes_since(0).rules) == ["a"]
    store.delete_rules(["a"])
    for _ in range(2):
        assert len(store.upsert_rules([second, third]).rules) == 2
