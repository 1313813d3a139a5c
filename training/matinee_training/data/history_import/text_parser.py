"""Parsing a plain-text list with one movie per line, such as `Heat (1995), 4.5`."""

import re
from collections.abc import Iterable
from dataclasses import replace

from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.title_matching import TitleQuery
from matinee_training.data.history_import.entry import RATING_PATTERN, HistoryEntry, parse_rating

_MAX_LINE_LENGTH = 300
_MARKUP = re.compile(r"#+ |```|~~~|[-=_*]{3,}$")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,3}[.)])\s+(?:\[[xX]\]\s+)?")
_YEAR = r"(?:1[89]|20)\d\d"
_DELIMITER = r"(?:\s*[,;|\t=:]\s*|\s+[-–—]\s+|(?<=\))\s+|\s\s+)"
# After a single space, "2,4" is the end of a title and a rating, not a decimal number.
_WITH_RATING = re.compile(
    rf"(?P<title>.+?)(?:{_DELIMITER}|(?P<space>\s)(?!\d+,))(?!\W*{_YEAR}\b)"
    rf"(?P<bracket>[\"(\[]?)(?P<rating>{RATING_PATTERN})[\")\]]?",
    re.IGNORECASE,
)
_WITH_YEAR = re.compile(rf"(?P<title>.+?)(?:\s*[(\[]|{_DELIMITER}\"?)(?P<year>{_YEAR})[)\]\"]?")
_WITH_INTEGER = re.compile(r".* \d+")


def parse_text_list(lines: Iterable[str], scale: RatingScale) -> list[HistoryEntry]:
    """Parse the lines. An integer after a single space is a rating only if most lines have one."""
    lines = (line[:_MAX_LINE_LENGTH].strip().rstrip(",;|").rstrip() for line in lines)
    lines = [_BULLET.sub("", line) for line in lines if line and not _MARKUP.match(line)]
    entries = [_parse_line(line, scale) for line in lines]
    ambiguous = {entry for entry in entries if _WITH_INTEGER.fullmatch(entry.alternative_title)}
    if 2 * sum(entry in ambiguous for entry in entries) > len(entries):
        return entries
    return [_parse_title(entry.label) if entry in ambiguous else entry for entry in entries]


def _parse_line(line: str, scale: RatingScale) -> HistoryEntry:
    if line.startswith("[ ]"):
        return HistoryEntry(line, TitleQuery(line), error="listed, but not checked")
    if not (match := _WITH_RATING.fullmatch(line)):
        return _parse_title(line)
    entry = replace(_parse_title(match["title"]), label=line)
    is_ambiguous = match["space"] and not match["bracket"] and match["rating"][-1].isdecimal()
    try:
        rating = parse_rating(match["rating"], scale)
    except ValueError as error:
        return _parse_title(line) if is_ambiguous else replace(entry, error=str(error))
    alternative_title = line if is_ambiguous and not entry.query.year else ""
    return replace(entry, rating=rating, alternative_title=alternative_title)


def _parse_title(text: str) -> HistoryEntry:
    match = _WITH_YEAR.fullmatch(text)
    query = TitleQuery(match["title"], int(match["year"])) if match else TitleQuery(text)
    return HistoryEntry(text, query)
