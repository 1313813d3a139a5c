"""A row of an imported history, before it is matched to the catalog."""

import re
import unicodedata
from dataclasses import dataclass

from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.title_matching import TitleQuery

FIVE_STARS = RatingScale(0.5, 5)
OFF_SCALE = "is off the scale"

_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
RATING_PATTERN = rf"(?:[★⭐\ufe0f]+½?☆*|½|{_NUMBER}(?:\s*(?:/|out of)\s*[1-9]\d*)?(?:\s*stars?)?)"


@dataclass(frozen=True)
class HistoryEntry:
    label: str  # Identifies the row in messages.
    query: TitleQuery
    movie_id: str = ""
    rating: float | None = None  # A fraction of the scale, or None for a watch.
    time: float = 0
    error: str = ""  # Why the row is invalid.
    title_error: str = ""  # Why only an id may match, for example because it is a series.
    alternative_title: str = ""  # The title if the apparent rating is part of it: "Toy Story 2".


def parse_rating(text: str, scale: RatingScale) -> float:
    """Convert `4`, `8/10` or `★★★½` to a fraction of its scale, or raise a ValueError."""
    if "★" in text or "⭐" in text or text == "½":
        rating, scale = text.count("★") + text.count("⭐") + text.count("½") / 2, FIVE_STARS
    elif re.fullmatch(RATING_PATTERN, nfkc := unicodedata.normalize("NFKC", text), re.IGNORECASE):
        rating, *denominators = (float(n.replace(",", ".")) for n in re.findall(_NUMBER, nfkc))
        for maximum in denominators[:1]:
            if not 0 <= rating <= maximum:
                raise ValueError(f"{text!r} is not a rating")
            scale = scale if maximum == scale.high else RatingScale(maximum / 10, maximum)
            rating = max(rating, scale.low)
    else:
        raise ValueError(f"{text!r} is not a rating")
    if rating not in scale:
        raise ValueError(f"{text} {OFF_SCALE} of {scale}; for another, write it like 8/10")
    return scale.to_fraction(rating)
