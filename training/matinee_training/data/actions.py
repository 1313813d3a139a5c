"""What each row says that the user did: its action, and how much of the movie was played."""

import re
from dataclasses import replace

import polars as pl

from matinee_export.data.events import Action
from matinee_export.data.rating_scale import THUMB_DOWN, THUMB_UP
from matinee_export.errors import InputError
from matinee_training.data.options import ReadOptions
from matinee_training.data.tables.column_mapping import normalize_name
from matinee_training.data.tables.table import Table

_SPELLINGS = {
    "watch": "(re)?(watch|play|stream)(ed)?|completed?|finish(ed)?|seen|unspecified",
    "rating": "ratings?|rated?|review(ed)?",
    "like": "liked?|thumbs?up",
    "dislike": "disliked?|thumbs?down",
    "click": "click(ed)?|tap(ped)?|(detail|page)view",
    "save": "saved?|bookmark(ed)?|(add(ed)?(to)?)?(watch|wish|my)list(ed|add)?|addtolist",
    "unsave": "unsaved?|unbookmark(ed)?|removed?(from)?(watch|wish|my)?list|watchlistremove",
    "dismiss": "dismiss(ed|al)?|hide|hidden|notinterested",
    "clear_opinion": "clearopinion",
}
_MAX_LISTED_TYPES = 20
_MIN_PLAY_SECONDS = 300
_EPISODE = r"\(Episode \d+\)$|: (Season \d+|Series \d+|Limited Series): "


def read_actions(table: Table, options: ReadOptions) -> Table:
    """Keep the selected event types, convert `action` to `Action` values, and add `thumb`."""
    cells = table.rows["action"]
    cells = table.get_strings("action") if cells.dtype.is_nested() else cells.cast(pl.String)
    counts = dict(sorted(cells.drop_nulls().value_counts().rows()))
    names = {cell: normalize_name(cell).removeprefix("action") for cell in counts}
    kinds = {cell: _get_kind(name) for cell, name in names.items() if cell.strip()}
    column, listed = table.mapping.columns["action"], list(counts.items())[:_MAX_LISTED_TYPES]
    listing = ", ".join(f"{cell.strip()[:40]} {count:,}" for cell, count in listed)
    # Amazon Personalize's EVENT_VALUE has a different meaning for each event type.
    has_values = normalize_name(table.mapping.columns.get("rating", "")).endswith("value")
    is_explicit = options.action_column or re.fullmatch(".+type", normalize_name(column))
    if not (is_explicit or options.event_types or any(kinds.values())):
        return table.drop_fields("action")  # Such as `type`, or the binary genre column `Action`.
    if options.event_types:
        selected = _parse_event_types(options.event_types)
        kinds = {cell: selected[name] for cell, name in names.items() if name in selected}
        if unused := selected.keys() - names.values():
            problem = f"{table.name} has no event of type {min(unused)!r}; it has {listing}"
            table = table.with_warnings(problem)
        is_selected = cells.is_in(list(kinds))
        table, cells = table.filter_rows(is_selected), cells.filter(is_selected)
    elif None in kinds.values() or (has_values and len(kinds) > 1):
        raise InputError(
            f"{table.name}: column {column!r} has the event types {listing}; select those to read "
            "with --event-types, such as rating,watch,purchase=watch, or pass --action-column none"
        )
    codes = {cell: Action.__members__.get(str(kind).upper(), 0) for cell, kind in kinds.items()}
    thumbs = {
        cell: {"like": THUMB_UP, "dislike": THUMB_DOWN}.get(str(kinds[cell])) for cell in kinds
    }
    rows = table.rows.with_columns(
        action=cells.replace_strict(codes, default=None, return_dtype=pl.UInt8),
        thumb=cells.replace_strict(thumbs, default=None, return_dtype=pl.Float32),
    )
    if "rating" in table:
        rated_kinds = ("rating",) if has_values else ("rating", "watch", "like", "dislike")
        unrated = [cell for cell, kind in kinds.items() if kind not in rated_kinds]
        rows = rows.with_columns(pl.when(~cells.is_in(unrated).fill_null(False)).then("rating"))
    return replace(table, rows=rows)


def read_progress(table: Table) -> tuple[pl.Series, list[str]]:
    """Return the fractions played. A column is in percent if it says so, or if it exceeds 2."""
    is_percent = bool(re.search("(?i)%|percent|pct", table.mapping.columns["progress"]))
    if not table.rows["progress"].dtype.is_numeric():
        text = table.get_strings("progress")
        is_percent |= text.str.ends_with("%").any()
        table = replace(table, rows=table.rows.with_columns(text.str.strip_chars_end("% ")))
    numbers, warnings = table.get_numbers("progress").cast(pl.Float32), []
    if not is_percent:
        warnings = table.build_warnings("progress", numbers > 2, "is read as a percentage")
    fractions = numbers / 100 if is_percent or warnings else numbers
    problem = "is not from 0 to 1, or a percentage; correct it, or pass --progress-column none"
    table.reject_cells("progress", ~fractions.is_between(0, 1), problem)
    return fractions, warnings


def explain_non_watches(table: Table) -> pl.Series:
    """Return why each row of Netflix's viewing activity is not a watch of a movie, or null."""
    extras, duration = table.get_strings("extra"), table.get_strings("duration")
    is_short = duration.str.to_time("%T", strict=False).to_physical() < _MIN_PLAY_SECONDS * 1e9
    return pl.select(
        pl.when(extras.is_not_null())
        .then(pl.format("not a movie ({})", extras))
        .when(table.get_strings("title").str.contains(_EPISODE))
        .then(pl.lit("not a movie (episode)"))
        .when(is_short)
        .then(pl.format("played for only {}", duration))
    ).to_series()


def _get_kind(name: str) -> str | None:
    return next((kind for kind, regex in _SPELLINGS.items() if re.fullmatch(regex, name)), None)


def _parse_event_types(text: str) -> dict[str, str | None]:
    """Map each type of `rating,view=click,purchase` to its kind. An unknown type is a watch."""
    kinds = {}
    for name, _, kind in (entry.partition("=") for entry in text.split(",") if entry.strip()):
        if kind and not _get_kind(normalize_name(kind)):
            raise InputError(f"--event-types {name}={kind}: expected {', '.join(_SPELLINGS)}")
        kinds[normalize_name(name)] = _get_kind(normalize_name(kind or name))
    return kinds
