"""Title parsing and normalization, shared by training, search and title matching."""

import re
import unicodedata

_YEAR = re.compile(r"\s*\((\d{4})(?:[-–]\d{0,4})?\)\s*$")
_ARTICLES = "the|a|an|le|la|les|l'|el|los|las|il|lo|i|der|die|das|den|det|de|un|une|o|os"
_TRAILING_ARTICLE = re.compile(rf"^(.*),\s({_ARTICLES})$", re.IGNORECASE)
_PARENTHESIZED = re.compile(r"\(([^()]*)\)")
_ALIAS_PREFIX = re.compile(r"^a\.?k\.?a\.?\s+", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_LEADING_ARTICLE = re.compile(r"^(?:the|a|an) ")
# Scripts whose titles often have no spaces: Thai to Myanmar, Hangul jamo, Khmer, kana and Han.
_UNSPACED_RUN = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]+"
)
_NGRAM_LENGTH = 8  # Longer n-grams are more selective, and make the index larger.
_STOP_WORDS = frozenset(
    ("a", "an", "and", "at", "by", "for", "from", "in", "is", "of", "on", "the", "to", "with")
)

# Latin letters that NFKD does not decompose. Unicode names those with a stroke, hook or bar after
# their base letter; the others are listed.
_LETTER_NAME = re.compile(r"LATIN SMALL LETTER (?:DOTLESS |OPEN )?([A-Z])(?: WITH .*| BAR)?")
_TRANSLITERATIONS = {
    code: match[1].lower()
    for code in (*range(0x80, 0x2B0), *range(0x1D00, 0x1F00), *range(0x2C60, 0x2C80))
    if (match := _LETTER_NAME.fullmatch(unicodedata.name(chr(code), "")))
} | {
    ord(letter): plain
    for letter, plain in zip("æœðþŋəǝĸ", ("ae", "oe", "d", "th", "n", "e", "e", "k"), strict=True)
}


def transliterate_letters(text: str) -> str:
    """Spell lowercase letters such as ø, ł and æ in ASCII."""
    return text.translate(_TRANSLITERATIONS)


def split_year(title: str) -> tuple[str, int | None]:
    """Split off a trailing year: `"Heat (1995)"` becomes `("Heat", 1995)`."""
    match = _YEAR.search(title)
    return (title[: match.start()], int(match[1])) if match else (title.strip(), None)


def format_title_with_year(title: str, year: int | None) -> str:
    """Append `(year)`, unless `title` is empty or ends with a year, or `year` is unknown."""
    return f"{title} ({year})" if title and year and not split_year(title)[1] else title


def normalize_title(text: str) -> str:
    """Return case-folded, space-separated words without diacritics or punctuation."""
    text = text.casefold().replace("&", " and ").replace("'", "").replace("\u2019", "")
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
        text = transliterate_letters(text)
    return " ".join(_WORD.findall(text))


def extract_title_names(title: str) -> list[str]:
    """Return a title's normalized names: the primary name, then the parenthesized aliases.

    `"Matrix, The (1999)"` is `["the matrix"]`; `"Seven (a.k.a. Se7en)"` is `["seven", "se7en"]`.
    """
    title, _ = split_year(title)
    aliases = [_ALIAS_PREFIX.sub("", alias) for alias in _PARENTHESIZED.findall(title)]
    primary = title if title.startswith("(") else _PARENTHESIZED.sub("", title)
    reordered = (_TRAILING_ARTICLE.sub(r"\2 \1", name.strip()) for name in (primary, *aliases))
    return [name for name in map(normalize_title, reordered) if name]


def strip_article(name: str) -> str:
    """Remove the leading English article of a normalized name."""
    return _LEADING_ARTICLE.sub("", name)


def remove_spaces(name: str) -> str:
    """Join a normalized name, so that "WALL·E" equals "Walle" and "X-Men" equals "Xmen"."""
    return name.replace(" ", "")


def extract_compounds(title: str) -> list[str]:
    """Return the words that punctuation splits, each joined: "L.A." is "la"."""
    chunks = (chunk for chunk in split_year(title)[0].split() if not chunk.isalnum())
    return [remove_spaces(name) for name in map(normalize_title, chunks) if " " in name]


def split_search_words(name: str, overlapping: bool) -> list[str]:
    """Split a normalized name into words, and its text in scripts without spaces into n-grams.

    A title's n-grams are `overlapping`, so each n-gram of any substring is a prefix of one.
    """
    if name.isascii():
        return name.split()
    ngrams = [
        run[start : start + _NGRAM_LENGTH]
        for run in _UNSPACED_RUN.findall(name)
        for start in range(0, len(run), 1 if overlapping else _NGRAM_LENGTH)
    ]
    return _UNSPACED_RUN.sub(" ", name).split() + ngrams


def tokenize_title(title: str) -> list[str]:
    """Return the normalized words of a title, without its year and stop words."""
    words = normalize_title(split_year(title)[0]).split()
    return [word for word in words if word not in _STOP_WORDS]
