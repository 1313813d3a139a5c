from dataclasses import replace

import polars as pl
import pytest

from matinee_export.data.events import Action
from matinee_export.errors import InputError
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.options import ReadOptions


def read_columns(columns, **options):
    row_count = len(next(iter(columns.values())))
    frame = pl.DataFrame({"user": "ana", "movie": range(row_count), **columns})
    dataset, summary = read_raw_dataset(frame, options=ReadOptions(**options))
    # Deduplication does not preserve the row order.
    return replace(dataset, events=dataset.events.sort(pl.col("movie_id").cast(pl.String))), summary


def test_read_actions_accepts_usual_spellings():
    cells = ["Play", "clicked", "add to watchlist", "ACTION_UNSAVE", "not_interested", None]
    dataset, summary = read_columns({"action": cells})
    assert dataset.events["action"].to_list() == [0, 1, 2, 3, 4, None]
    assert dataset.events["action"].dtype == pl.UInt8
    assert summary.watches == 2
    assert summary.other_actions == {"click": 1, "save": 1, "unsave": 1, "dismiss": 1}


def test_read_actions_ignores_rating_of_click():
    dataset, _ = read_columns({"event": ["click", "watch", "rate"], "rating": [0, 1, 5]})
    assert dataset.events["rating"].to_list() == [None, 0, 1]


def test_read_actions_requires_meaning_of_unknown_type():
    columns = {"event_type": ["view", "purchase", "view", "impression"]}
    with pytest.raises(InputError, match=r"impression 1, purchase 1, view 2.*--event-types"):
        read_columns(columns)
    dataset, _ = read_columns(columns, event_types="view=click, Purchase")
    assert dataset.events["action"].to_list() == [Action.CLICK, Action.WATCH, Action.CLICK]
    with pytest.raises(InputError, match="view=glance: expected watch"):
        read_columns(columns, event_types="view=glance")


def test_genre_flag_is_not_an_action():
    dataset, summary = read_columns({"rating": [1, 5], "Action": [0, 1]})
    assert (dataset.events.width, summary.ignored_columns) == (4, ["Action"])


def test_watchlist_file_is_read_as_saves(tmp_path):
    (path := tmp_path / "watchlist.csv").write_text("user,movie\n1,2\n")
    summary = read_raw_dataset(path)[1]
    assert (summary.watches, summary.other_actions) == (0, {"save": 1})


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("progress", [0.25, None, 1], [0.25, None, 1]),
        ("progress", ["1%", "", "50 %"], [0.01, None, 0.5]),
        ("progress", [1, 95], [0.01, 0.95]),
        ("percent_watched", [1, 0], [0.01, 0]),
    ],
)
def test_read_progress_converts_to_fractions(column, cells, expected):
    progress = read_columns({column: pl.Series(cells, strict=False)})[0].events["progress"]
    assert (progress.dtype, progress.to_list()) == (pl.Float32, pytest.approx(expected))


@pytest.mark.parametrize("value", [-0.1, 1.2, 5400.0])
def test_read_progress_rejects_value_of_unknown_unit(value):
    with pytest.raises(InputError, match=r"row 2.*--progress-column none"):
        read_columns({"progress": [0.5, value]})


def test_vague_column_is_an_action_only_if_it_holds_known_types():
    assert read_columns({"type": ["like", "dislike"]})[1].ratings == 2
    assert read_columns({"type": ["movie", "short"]})[1].ignored_columns == ["type"]
