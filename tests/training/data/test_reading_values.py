from datetime import UTC, datetime

import polars as pl
import pytest

from matinee_export.data.rating_scale import THUMB_DOWN, THUMB_UP, RatingScale
from matinee_export.errors import InputError
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.options import ReadOptions

TIMESTAMP = datetime(2021, 3, 14, 15, 9, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2021, 3, 14, tzinfo=UTC).timestamp()


def read_column(column, cells, **options):
    frame = pl.DataFrame({"user": "ana", "movie": range(len(cells)), column: cells})
    return read_raw_dataset(frame, options=ReadOptions(**options))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.5, 5), (0, 10), (-10, 10), (0, 100)])
def test_read_ratings_gives_same_fractions_on_any_scale(low, high):
    source, summary = read_column(
        "rating", [low + (high - low) * step / 4 for step in range(5)] * 10
    )
    assert source.scale == RatingScale(low, high)
    assert source.events["rating"][:5].to_list() == pytest.approx([0, 0.25, 0.5, 0.75, 1])
    assert summary.warnings == []


@pytest.mark.parametrize(("outlier", "copies"), [(55, 1), (55, 40), (-1, 40), (7, 40)])
def test_read_ratings_excludes_outlier_from_scale(outlier, copies):
    source, summary = read_column("rating", [1, outlier, *[1, 2, 3, 4, 5] * copies])
    assert (source.scale, summary.watches) == (RatingScale(1, 5), 1)
    assert f"row 2, column 'rating': {outlier} is off the scale" in str(summary)


def test_scale_option_is_applied_and_validated():
    assert read_column("rating", [4, 4], scale=RatingScale(0, 8))[0].events["rating"].to_list() == [
        0.5,
        0.5,
    ]
    with pytest.raises(InputError, match=r"row 2.*8 is off the --scale of 1 to 5"):
        read_column("rating", [4, 8, 9], scale=RatingScale(1, 5))


def test_read_ratings_warns_about_uncommon_scale():
    assert "pass --scale" in read_column("rating", [2, 3, 4])[1].warnings[0]


@pytest.mark.parametrize("cells", [[4, 4, 4], [None] * 3, ["", "n/a", "NaN"], ["up"] * 3])
def test_read_ratings_reads_constant_column_as_watches(cells):
    source, summary = read_column("rating", cells)
    assert (source.scale, summary.ratings, summary.watches) == (None, 0, 3)


def test_read_ratings_distinguishes_blank_from_zero():
    source, _ = read_column("rating", ["0", " ", "2,5", "5"])
    assert source.events["rating"].to_list() == [0, None, 0.5, 1]


@pytest.mark.parametrize(
    "cells", [["Thumbs Up", "thumbs_down", ""], [True, False, None], ["👍🏽", "👎", None]]
)
def test_read_ratings_parses_thumbs(cells):
    source, _ = read_column("thumb", cells)
    assert source.scale == RatingScale(0, 1)
    assert source.events["rating"].to_list() == pytest.approx([THUMB_UP, THUMB_DOWN, None])


def test_confidence_defaults_to_one_and_rejects_negative_values():
    assert read_column("weight", [0.5, None])[0].events["confidence"].to_list() == [0.5, 1]
    with pytest.raises(InputError, match="row 2, column 'weight': -1"):
        read_column("weight", [1, -1])


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *((int(TIMESTAMP) * 1000**power, TIMESTAMP) for power in range(4)),
        (str(int(TIMESTAMP)), TIMESTAMP),
        (20210314, MIDNIGHT),
        (20210314150900, TIMESTAMP),
        (44269.0, MIDNIGHT),
        ("2021-03-14T15:09:00.000Z", TIMESTAMP),
        ("2021-03-14 16:09:00+01:00", TIMESTAMP),
        ("2021-03-14 15:09:00 UTC", TIMESTAMP),
        ("3/14/2021 3:09 PM", TIMESTAMP),
        ("3/14/21", MIDNIGHT),
        ("14/03/2021 15:09", TIMESTAMP),
        ("14.03.21", MIDNIGHT),
        ("14-Mar-21", MIDNIGHT),
        ("March 14, 2021", MIDNIGHT),
    ],
)
def test_read_times_converts_to_seconds(cell, seconds):
    assert read_column("date", [cell, None])[0].events["time"].to_list() == [seconds, 0]


def test_read_times_accepts_mixed_unambiguous_formats():
    cells = ["2021-03-14", "2021-03-14 15:09", str(int(TIMESTAMP) * 1000), str(int(TIMESTAMP))]
    assert read_column("date", cells)[0].events["time"].to_list() == [MIDNIGHT, *[TIMESTAMP] * 3]


def test_read_times_rejects_ambiguous_day_and_month():
    with pytest.raises(InputError, match=r"row 2.*'01/02/2021'.*--date-format"):
        read_column("date", ["01/01/2021", "01/02/2021"])
    with pytest.raises(InputError, match="not in the column's time format"):
        read_column("date", ["13/02/2021", "02/13/2021"])
    assert read_column("date", ["01/02/2021", "13/02/2021"])[1].first_date == "2021-02-01"
    assert read_column("date", ["01/02/2021"], date_format="%m/%d/%Y")[1].first_date == "2021-01-02"


def test_read_raw_dataset_warns_about_future_time():
    assert "future" in read_column("date", ["2201-03-14"])[1].warnings[0]
