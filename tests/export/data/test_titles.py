import pytest

from matinee_export.data.titles import format_title_with_year, normalize_title


@pytest.mark.parametrize(
    ("title", "year", "expected"),
    [
        ("Heat", 1995, "Heat (1995)"),
        ("Heat (1995)", 1996, "Heat (1995)"),
        ("Heat", None, "Heat"),
        ("Heat", 0, "Heat"),
        ("", 1995, ""),
    ],
)
def test_format_title_with_year_appends_only_a_missing_year(title, year, expected):
    assert format_title_with_year(title, year) == expected


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Brødre", "brodre"),
        ("Død snø", "dod sno"),
        ("Hævnen", "haevnen"),
        ("Un cœur en hiver", "un coeur en hiver"),
        ("Æon Flux", "aeon flux"),
        ("Człowiek z żelaza", "czlowiek z zelaza"),
        ("Þrestir, Hrútar & Eiðurinn", "threstir hrutar and eidurinn"),
        ("Đất", "dat"),
        ("Ǿ", "o"),
        ("七人の侍", "七人の侍"),
    ],
)
def test_normalize_title_transliterates_latin_letters(title, expected):
    assert normalize_title(title) == expected
