"""Parsing timestamps to Unix seconds. A timestamp without a time zone is in UTC."""

import polars as pl

from matinee_export.errors import InputError
from matinee_training.data.tables.table import Table

_SECONDS_PER_DAY = 86_400
_SPREADSHEET_EPOCH_DAYS = 25_569
_YEAR_1900 = -2_208_988_800
_YEAR_1971 = 31_536_000
_SUBSECOND_THRESHOLD = 1e11  # As seconds, the year 5138; as milliseconds, 1973.

_UNAMBIGUOUS_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y"),
)
_DAY_FIRST_DATES = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
_MONTH_FIRST_DATES = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_24_HOUR_FORMATS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z")
_TIME_FORMATS = ("", *_24_HOUR_FORMATS, " %I:%M:%S %p", " %I:%M %p")


def read_times(table: Table, date_format: str | None = None, column: str = "time") -> pl.Series:
    """Return a column as Float64 seconds, with 0 where it is unknown."""
    if column not in table:
        return pl.zeros(len(table.rows), eager=True)
    cells = table.rows[column]
    if cells.dtype in (pl.Date, pl.Datetime):
        seconds = _to_seconds(cells)
    elif cells.dtype.is_numeric() and not date_format:
        seconds = _convert_numbers(table.get_numbers(column).cast(pl.Float64))
    else:
        text = table.get_strings(column)
        if cells.dtype.is_float():
            text = text.str.strip_suffix(".0")
        seconds = _parse_strings(table, text, date_format)
        options = "--time-column none or " * (column == "time") + "--date-format, such as %d/%m/%Y"
        problem = f"is not in the column's time format; correct it, or pass {options}"
        table.reject_cells(column, seconds.is_null() & text.is_not_null(), problem)
    if column == "time":  # An availability window may end in the year 9999.
        table.reject_cells(column, seconds >= _SUBSECOND_THRESHOLD / 2, "is out of range")
    seconds = seconds.fill_null(0)
    return seconds.clip(lower_bound=0) if (seconds < 0).any() else seconds


def _convert_numbers(numbers: pl.Series) -> pl.Series:
    """Infer the unit from the magnitude: no rating dates from 1970 or from the year 50,000."""
    maximum = numbers.max()
    if not isinstance(maximum, float):
        return numbers

    def is_in_range(low: float, high: float) -> bool:
        return low <= maximum <= high and numbers.filter(numbers > 0).ge(low).all()

    if is_in_range(20_000, 80_000):
        return ((numbers - _SPREADSHEET_EPOCH_DAYS) * _SECONDS_PER_DAY).round(3)
    for low, high, pattern in ((19e6, 21e6, "%Y%m%d"), (19e12, 21e12, "%Y%m%d%H%M%S")):
        if is_in_range(low, high):
            return _parse_format(numbers.cast(pl.Int64).cast(pl.String), pattern).fill_null(numbers)
    while maximum >= _SUBSECOND_THRESHOLD:
        numbers = numbers.zip_with(numbers.fill_null(0) < _SUBSECOND_THRESHOLD, numbers / 1000)
        maximum /= 1000
    return numbers


def _parse_strings(table: Table, text: pl.Series, date_format: str | None) -> pl.Series:
    if date_format:
        try:
            return _parse_format(text, date_format)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"--date-format {date_format}: {str(error).splitlines()[0]}") from None
    numbers = text.str.replace(r",(\d{1,2}|\d{4,})$", ".$1").cast(pl.Float64, strict=False)
    numbers = numbers.set(~numbers.is_finite().fill_null(True), None)
    seconds = _convert_numbers(numbers)
    if seconds.null_count() == text.null_count():
        return seconds

    # Among dates, a small number is a stray value. It stays null, so the caller rejects it.
    seconds = seconds.set(seconds.is_between(0, _YEAR_1971, closed="none").fill_null(False), None)
    text = text.str.replace(r"(\d)(T|, )(\d+:)", "$1 $3").str.replace(r" ?(UTC|GMT)$", "Z")
    seconds = _fill_nulls(seconds, text, _UNAMBIGUOUS_DATES)
    day_first, month_first = (
        _fill_nulls(seconds, text, _DAY_FIRST_DATES),
        _fill_nulls(seconds, text, _MONTH_FIRST_DATES),
    )
    if day_first.null_count() == month_first.null_count() == text.null_count():
        problem = "is ambiguous between day and month; pass --date-format %d/%m/%Y or %m/%d/%Y"
        table.reject_cells(text.name, day_first != month_first, problem)
    return min(day_first, month_first, key=pl.Series.null_count)


def _fill_nulls(seconds: pl.Series, text: pl.Series, dates: tuple[str, ...]) -> pl.Series:
    """Fill nulls using the format of the first unparsed value, until one has no known format."""
    patterns = [date + time for date in dates for time in _TIME_FORMATS]
    while len(unparsed := (seconds.is_null() & text.is_not_null()).arg_true()):
        first = text.gather(unparsed[:1])
        pattern = next((p for p in patterns if not _parse_format(first, p).has_nulls()), None)
        if pattern is None:
            break
        seconds = seconds.clone().scatter(unparsed, _parse_format(text.gather(unparsed), pattern))
    return seconds


def _parse_format(text: pl.Series, pattern: str) -> pl.Series:
    seconds = _to_seconds(text.str.to_datetime(pattern, time_unit="us", strict=False))
    # %Y parses "21" as the year 21; leave such values to %y.
    return seconds.set((seconds < _YEAR_1900).fill_null(False), None)


def _to_seconds(datetimes: pl.Series) -> pl.Series:
    return datetimes.dt.epoch("us") / 1e6
