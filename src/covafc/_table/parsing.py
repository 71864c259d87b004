"""Vectorized normalization of text, and parsing of numbers and dates in every supported format."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from covafc._utils.typing import FloatArray

type ParsedValues = dict[str, FloatArray]
"""Values by format (a decimal mark or a date order), with NaN where the text is invalid in that format."""

SECONDS_PER_DAY = 86_400

_CURRENCY_PATTERN = r"(?:us|[acr])?\p{Sc}|\b(?:usd|eur|gbp|chf|jpy|cad|aud|inr|sek|nok|dkk|pln|kr|zł)\b"
_UNIT_PATTERN = r"%|[\pL°][\pL/]{0,11}"
_DOT_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_ORDINAL_SUFFIXES = ["st", "nd", "rd", "th"]

# Necessary conditions that are much faster to check than parsing.
NUMBER_CANDIDATE_PATTERN = rf"^[(+\u2212-]?(?:{_CURRENCY_PATTERN})? ?[+\u2212-]?[.,]?\d[^:]*$"
DATE_CANDIDATE_PATTERN = (
    r"^(?:\d{1,4}(?:st|nd|rd|th)?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)[-/., ].*\d"
)

_ISO_DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_TIME_PATTERN = r"[t ]\d{1,2}:\d\d.*$"
_TIME_FORMATS = ["%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%#z", "%H:%M%#z", "%I:%M:%S%p", "%I:%M%p"]
# %y precedes %Y, which would parse "24" as the year 24.
_MONTH_NAME_FORMATS = ["%d-%B-%y", "%d-%B-%Y", "%B-%d-%y", "%B-%d-%Y"]
_FORMATS_BY_DATE_ORDER = {"dmy": ["%d-%m-%y", "%d-%m-%Y"], "mdy": ["%m-%d-%y", "%m-%d-%Y"]}


def normalize_whitespace(text: pl.Series) -> pl.Series:
    """Apply Unicode NFKC, collapse whitespace and control characters to one space, and strip both ends."""
    return text.str.normalize("NFKC").str.replace_all(r"[\s\p{Cc}\u200b\ufeff]+", " ").str.strip_chars()


def normalize_names(names: Iterable[str | None]) -> list[str]:
    """Return comparison keys that ignore case, whitespace and Unicode form. None becomes an empty string.

    >>> normalize_names([" Net  Pay", None])
    ['net pay', '']
    """
    return normalize_whitespace(pl.Series(list(names), dtype=pl.String).fill_null("")).str.to_lowercase().to_list()


def parse_numbers(text: pl.Series) -> ParsedValues:
    """Parse normalized, lowercase text with a decimal point and with a decimal comma.

    >>> parse_numbers(pl.Series(["1,234", "$ 2.5", "(7)", "soon"]))
    {'.': array([1234. ,    2.5,   -7. ,    nan]), ',': array([ 1.234,    nan, -7.   ,    nan])}
    """
    floats = text.cast(pl.Float64, strict=False)
    if floats.null_count() == text.null_count() and floats.is_finite().all():  # Fast path: only float literals.
        values = floats.to_numpy()
        has_point = text.str.contains(".", literal=True).fill_null(False).to_numpy()
        is_grouped = text.str.contains(_DOT_GROUPED_PATTERN).fill_null(False).to_numpy()
        return {".": values, ",": np.where(is_grouped, np.round(values * 1000), np.where(has_point, np.nan, values))}

    digits = (
        text.str.replace(rf"^([(+\u2212-]?) ?(?:{_CURRENCY_PATTERN}) ?", "${1}")
        .str.replace(rf"(\d) ?(?:{_CURRENCY_PATTERN}|{_UNIT_PATTERN})(\)?)$", "${1}${2}")
        .str.replace("\u2212", "-")
        .str.replace(r"^\((.*)\)$|^([\d.,]+)-$", "-${1}${2}")  # Accounting notation: (12) and 12- are -12.
    )
    divisors = _compute_unit_divisors(text, is_zero=(digits == "0").fill_null(False))
    return {
        ".": _parse_digits(digits, decimal_mark=".", group_mark=",") / divisors,
        ",": _parse_digits(digits, decimal_mark=",", group_mark=".") / divisors,
    }


def parse_dates(text: pl.Series) -> ParsedValues:
    """Parse normalized, lowercase text as days since 1970-01-01, in day-first and in month-first order.

    >>> parse_dates(pl.Series(["1970-01-03 12:00", "2 jan 1970", "01/02/1970"]))
    {'dmy': array([ 2.5,  1. , 31. ]), 'mdy': array([2.5, 1. , 1. ])}
    """
    if text.str.contains(_ISO_DATE_PATTERN).all():  # Fast path: no time, and no choice of format.
        days = text.str.to_date("%Y-%m-%d", strict=False).to_physical().to_numpy().astype(np.float64)
        return dict.fromkeys(_FORMATS_BY_DATE_ORDER, days)

    date_text = (
        pl.first()
        .str.replace(_TIME_PATTERN, "")
        .str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}")
        .str.replace_all(r"[-/., ]+", "-")
        .str.strip_chars_end("-")
        .str.replace(r"^(\d{4}-\d\d)$", "${1}-01")  # A month without a day means its first day.
        .str.replace(r"^([a-z]+)-(\d{4})$", "${1}-01-${2}")
    )
    time_text = pl.first().str.extract(f"({_TIME_PATTERN})").str.replace_all(r"^t| |utc$", "").fill_null("00:00")
    time_seconds = _parse_epoch_seconds("time", [f"%Y-%m-%d {time_format}" for time_format in _TIME_FORMATS])
    parts = text.to_frame().select(date=date_text, time="1970-01-01 " + time_text).select("date", time=time_seconds)
    seconds = parts.select(
        pl.when(pl.col("date").str.contains(r"^\d{4}-"))
        .then(_parse_epoch_seconds("date", ["%Y-%m-%d"]))
        .otherwise(_parse_epoch_seconds("date", _MONTH_NAME_FORMATS + formats))
        .add(pl.col("time"))
        .alias(date_order)
        for date_order, formats in _FORMATS_BY_DATE_ORDER.items()
    )
    return {column.name: column.to_numpy().astype(np.float64) / SECONDS_PER_DAY for column in seconds}


def _parse_digits(digits: pl.Series, *, decimal_mark: str, group_mark: str) -> FloatArray:
    """Parse numbers without units. Misplaced digit group marks give NaN."""
    mark = f"[{group_mark} '\u2019]"
    integer_part = rf"(?:\d*|[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}})"  # Indian notation has groups of two.
    is_valid = digits.str.contains(rf"^[+-]?{integer_part}(?:[{decimal_mark}]\d*)?(?:e[+-]?\d+)?$").fill_null(False)
    values = digits.str.replace_all(mark, "").str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
    return np.where(is_valid.to_numpy() & np.isfinite(values), values, np.nan)


def _compute_unit_divisors(text: pl.Series, *, is_zero: pl.Series) -> FloatArray:
    """Return 100 for percentages, 1 for other values in the most frequent unit, and NaN for a different unit."""
    currencies = text.str.extract(f"({_CURRENCY_PATTERN})")
    units = text.str.extract(rf"\d ?({_UNIT_PATTERN})\)?$").set(currencies.is_not_null(), None).fill_null("")
    modal_unit = units.filter(text.is_not_null()).mode().min()
    # A currency sign is optional. A unit is not, since a number without "%" or "km" may be on another scale.
    is_consistent = ((units == modal_unit) | is_zero) & ~units.is_in(_ORDINAL_SUFFIXES)
    if currencies.count():
        is_consistent &= currencies.is_null() | (currencies == currencies.drop_nulls().mode().min())
    return np.where(is_consistent.to_numpy(), 100.0 if modal_unit == "%" else 1.0, np.nan)


def _parse_epoch_seconds(column_name: str, formats: list[str]) -> pl.Expr:
    """Return an expression for the seconds since 1970-01-01, by the first of `formats` that matches."""
    text = pl.col(column_name).str
    return pl.coalesce(text.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("s") for pattern in formats)
