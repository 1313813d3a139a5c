import shutil
from pathlib import Path

import pytest

from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.titles import split_year
from matinee_export.errors import InputError
from matinee_training.data.history_import import read_history
from tests.support.event_cases import UNDELETED_CASES

INPUTS = Path(__file__).parent / "inputs" / "histories"
WILD = INPUTS.parent / "wild"
STARS = RatingScale(0.5, 5)
TITLES = {
    "matrix": "Matrix, The (1999)",
    "amelie": "Amelie (Le Fabuleux Destin d'Amélie Poulain) (2001)",
    "seven": "Seven (a.k.a. Se7en) (1995)",
    "sabrina54": "Sabrina (1954)",
    "sabrina95": "Sabrina (1995)",
    "ugly": "Good, the Bad and the Ugly, The (1966)",
    "fellini": "8 1/2 (8½) (1963)",
    "wars": "Star Wars: Episode IV - A New Hope (1977)",
    "300": "300 (2007)",
    "heat": "Heat (1995)",
    "spirited": "Spirited Away (2001)",
    "walle": "WALL·E (2008)",
    "casablanca": "Casablanca (1942)",
    "shawshank": "Rita Hayworth in Prison (1994)",
    "toy": "Toy Story (1995)",
    "toy2": "Toy Story 2 (1999)",
    "runner": "Blade Runner (1982)",
    "runner2049": "Blade Runner 2049 (2017)",
    "rocky": "Rocky (1976)",
    "rocky2": "Rocky II (1979)",
    "suspects": "Usual Suspects, The (1995)",
    "memento": "Memento (2000)",
    "groundhog": "Groundhog Day (1993)",
    "fargo": "Fargo (1996)",
    "jumanji": "Jumanji (1995)",
    "clueless": "Clueless (1995)",
    "gump": "Forrest Gump (1994)",
    "pulp": "Pulp Fiction (1994)",
    "squad": "Suicide Squad (2016)",
    "bad": "Breaking Bad (2008)",
}
IMDB_IDS = {"shawshank": "tt0111161", "heat": "tt0113277"}
MOVIES = [
    Movie(name, title, split_year(title)[1], imdb_id=IMDB_IDS.get(name, ""))
    for name, title in TITLES.items()
]


def import_ratings(path, scale=STARS):
    history = read_history(path, MOVIES, scale)
    stars = {
        event.movie_id: None if event.rating is None else round(STARS.to_rating(event.rating), 2)
        for event in history.events
    }
    return stars, [row.label for row in history.skipped_rows]


def import_text(directory, text, scale=STARS):
    (directory / "list.txt").write_text(text, "utf-8")
    return import_ratings(directory / "list.txt", scale)


def test_read_history_parses_letterboxd_ratings():
    stars, skipped_rows = import_ratings(INPUTS / "letterboxd-ratings.csv", RatingScale(0, 100))
    assert stars == {
        "matrix": 4.5,
        "amelie": 5,
        "seven": 4,
        "sabrina54": 3.5,
        "ugly": 5,
        "fellini": 3,
        "wars": 4,
        "300": 1.5,
    }
    assert skipped_rows == ["Heat (1972)", "Past Lives (2023)"]


def test_read_history_takes_latest_diary_rating_and_watches():
    stars, skipped_rows = import_ratings(INPUTS / "letterboxd-diary.csv")
    assert (stars, skipped_rows) == ({"spirited": 5, "walle": None, "casablanca": 4}, [])


def test_read_history_matches_imdb_by_id_then_title_and_skips_series():
    stars, skipped_rows = import_ratings(INPUTS / "imdb-ratings.csv")
    assert (stars, skipped_rows) == (
        {"matrix": 4.5, "shawshank": 5, "wars": 2},
        ["Breaking Bad (2008)"],
    )


def test_read_history_rejects_title_match_with_different_imdb_id(tmp_path):
    assert import_text(tmp_path, "Const,Title,Year\ntt0000001,Heat,1995\n") == ({}, ["Heat (1995)"])


@pytest.mark.parametrize(("events", "expected"), UNDELETED_CASES)
def test_read_history_gives_expected_events(tmp_path, events, expected):
    def format_row(event):
        rating = "" if event.rating is None else 1 + 4 * event.rating
        return f"2020-01-{event.time:02},Heat,1995,x,{rating}\n"

    def read_events(events):
        path = tmp_path / "diary.csv"
        path.write_text("Date,Name,Year,Letterboxd URI,Rating\n" + "".join(map(format_row, events)))
        return read_history(path, MOVIES).events

    assert read_events(events) == read_events(expected) != []


def test_read_history_merges_files_of_letterboxd_zip(tmp_path):
    (directory := tmp_path / "export" / "deleted").mkdir(parents=True)
    header = "Date,Name,Year,Letterboxd URI"
    shutil.copy(INPUTS / "letterboxd-diary.csv", directory.parent / "diary.csv")
    (directory / "ratings.csv").write_text(f"{header},Rating\n2020-01-01,Seven,1995,x,1\n")
    for name, content in {
        "ratings.csv": f"{header},Rating\n2020-01-01,Spirited Away,2001,x,2\n",
        "watched.csv": f"{header}\n2024-01-01,Spirited Away,2001,x\n2024-01-01,Heat,1995,x\n",
        "watchlist.csv": f"{header}\n2024-01-01,300,2007,x\n",
    }.items():
        (directory.parent / name).write_text(content)
    stars, _ = import_ratings(shutil.make_archive(tmp_path / "all", "zip", directory.parent))
    assert stars == {"spirited": 2, "heat": None, "walle": None, "casablanca": 4}
    with pytest.raises(InputError, match="yet to be watched"):
        import_ratings(directory.parent / "watchlist.csv")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("The Matrix, 5", {"matrix": 5}),
        ("matrix; 3,5", {"matrix": 3.5}),
        ("- Amélie: 8/10", {"amelie": 4}),
        ("1. Se7en ★★★½", {"seven": 3.5}),
        ("Heat (1995) 4", {"heat": 4}),
        ("Sabrina 1954 - 2 stars", {"sabrina54": 2}),
        ('"The Good, the Bad and the Ugly",1966,5', {"ugly": 5}),
        ("Wall-E 4.5", {"walle": 4.5}),
        ("Toy Story 2", {"toy2": None}),
        ("Toy Story 2,4", {"toy2": 4}),
        ("Blade Runner 2049", {"runner2049": None}),
        ("8 1/2", {"fellini": None}),
        ("300", {"300": None}),
        ("Toy Story 4", {}),
        ("Sabrina, 3", {}),
        ("The Suicide Squad", {}),
        ("Star Wars", {}),
        ("Heat, 55", {}),
        ("Time", {}),
    ],
)
def test_read_history_matches_or_skips_text_line(line, expected, tmp_path):
    stars, skipped_rows = import_text(tmp_path, f"{line}\n\nCasablanca, 1\n")
    assert stars == {**expected, "casablanca": 1}
    assert skipped_rows == ([] if expected else [line])


def test_read_history_reads_trailing_integers_as_ratings_if_most_lines_have_one(tmp_path):
    stars, skipped_rows = import_text(tmp_path, "Heat 4\nThe Matrix 5\nToy Story 2\n")
    assert (stars, skipped_rows) == ({"heat": 4, "matrix": 5}, ["Toy Story 2"])


@pytest.mark.parametrize("text", ["Heat, 10", "Rating;Title\n10;Heat", "movie_id,rating\nheat,10"])
def test_read_history_applies_scale_to_bare_numbers(text, tmp_path):
    assert import_text(tmp_path, text, RatingScale(1, 10)) == ({"heat": 5}, [])


def test_read_history_ignores_ambiguous_dates(tmp_path):
    (tmp_path / "h.csv").write_text("Date,Name,Rating\n01/02/2021,Heat,5\n")
    history = read_history(tmp_path / "h.csv", MOVIES, STARS)
    assert history.events == [("heat", 1, 0)]
    assert "dates are ignored" in history.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Date,Year,Rating\n2021-01-01,1995,4\n", "no title column"),
        (
            "userId,movieId,rating\n1,heat,4\n2,heat,3\n",
            "profiles 1, 2; select one with --history-profile",
        ),
        ("Name,Year\n", "no movies"),
    ],
)
def test_read_history_rejects_invalid_table(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        import_text(tmp_path, text)


def test_read_history_labels_untitled_row_by_line_number(tmp_path):
    assert import_text(tmp_path, "Name,Rating\n,4\n") == ({}, ["line 2"])


@pytest.mark.parametrize(
    ("name", "expected", "skipped_count"),
    [
        ("netflix-one-profile.csv", {"memento": None, "groundhog": None}, 3),
        ("imdb-watchlist.csv", {"matrix": 5}, 2),
        ("imdb-german.csv", {"groundhog": 5, "fargo": 5}, 1),
        ("letterboxd-list.csv", dict.fromkeys(["groundhog", "fargo", "memento"]), 0),
        ("trakt-ratings.json", {"memento": 5, "jumanji": 0.5}, 1),
        ("typed.md", {"rocky2": None, "suspects": 5, "memento": 4}, 0),
    ],
)
def test_read_history_parses_export(name, expected, skipped_count):
    stars, skipped_rows = import_ratings(WILD / name)
    assert (stars, len(skipped_rows)) == (expected, skipped_count)


def test_read_history_reports_loose_matches():
    assert read_history(WILD / "typed.md", MOVIES).warnings == [
        "Rocky 2 is read as Rocky II (1979)",
        "Usual Suspects, 5 is read as Usual Suspects, The (1995)",
    ]


def test_read_history_selects_profile():
    path = WILD / "netflix-two-profiles.csv"
    for profile in (None, "Attic"):
        with pytest.raises(InputError, match=r"Sofa, Kids.*--history-profile"):
            read_history(path, MOVIES, profile=profile)
    assert [event[:2] for event in read_history(path, MOVIES, profile="Kids").events] == [
        ("jumanji", None)
    ]


def test_read_history_rejects_imdb_list_without_ratings(tmp_path):
    lines = (WILD / "imdb-watchlist.csv").read_text("utf-8").splitlines()
    with pytest.raises(InputError, match="pass the ratings export"):
        import_text(tmp_path, "\n".join(lines[:3]))


def test_markdown_task_list_imports_only_checked_tasks(tmp_path):
    (tmp_path / "list.md").write_text("## Seen\n- [x] Memento\n- [ ] Fargo\n---\n")
    history = read_history(tmp_path / "list.md", MOVIES)
    assert [event.movie_id for event in history.events] == ["memento"]
    assert [*map(str, history.skipped_rows)] == ["[ ] Fargo: listed, but not checked"]


@pytest.mark.parametrize("header", ["", "title,rating\n"])
def test_history_on_another_scale_is_rejected(header, tmp_path):
    (tmp_path / "list.txt").write_text(f"{header}Memento,9\nFargo,4\nJumanji,7\n")
    with pytest.raises(InputError, match="9 is off the scale"):
        read_history(tmp_path / "list.txt", MOVIES, STARS)
