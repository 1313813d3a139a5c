"""The settings tables in docs/models match the models' settings classes."""

import re
from collections import defaultdict
from pathlib import Path

from matinee_training.config import Settings
from matinee_training.models.registry import MODELS, get_model_class

PAGE_DIRECTORY = Path(__file__).parents[2] / "docs/models"


def parse_tables(page):
    """Yield each row of a page's tables, by lowercase column name."""
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text("utf-8"), re.MULTILINE):
        header, _, *rows = (re.split(r" ?(?<!\\)\| ?", line)[1:-1] for line in table.splitlines())
        for row in rows:
            yield dict(zip(map(str.lower, header), row, strict=True))


def read_documented_defaults():
    """A default in backticks is a literal. Prose describes one that is selected from the data."""
    defaults = defaultdict(dict)
    for page in PAGE_DIRECTORY.glob("*.md"):
        for row in parse_tables(page):
            if {"setting", "default"} <= row.keys():
                literal = re.fullmatch(r"`([^`]+)`", row["default"])
                for model in re.findall(r"[\w-]+", row.get("models", page.stem)):
                    defaults[model][row["setting"].strip("`")] = literal and literal[1]
    return defaults


def format_defaults(settings):
    defaults = {}
    for name, field in type(settings).model_fields.items():
        key, value = field.alias or name, getattr(settings, name)
        if isinstance(value, Settings):
            key, value = f"{key}.KEY", None
        defaults[key] = None if value is None else str(value).lower().removesuffix(".0")
    return defaults


def test_settings_tables_list_every_key_with_its_default():
    expected = {
        model: defaults
        for model in MODELS
        if (defaults := format_defaults(get_model_class(model).settings_type()))
    }
    assert read_documented_defaults() == expected
