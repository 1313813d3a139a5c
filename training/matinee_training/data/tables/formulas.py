"""Reversible escaping of CSV values that a spreadsheet would evaluate as formulas."""

import polars as pl

# Leading apostrophes are part of the pattern, so that an escaped-looking value round-trips too.
_FORMULA_START = r"'*(?:\s*[=+\-@]|[\t\r])"
_SIGNED_INTEGER = r"^[+-][0-9]+$"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix each formula with an apostrophe. A signed integer is harmless, and is unchanged."""
    escaped = text.str.replace(f"^({_FORMULA_START})", "'${1}")
    return pl.when(~text.str.contains(_SIGNED_INTEGER)).then(escaped).otherwise(text)


def unescape_formulas(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'({_FORMULA_START})", "${1}")
