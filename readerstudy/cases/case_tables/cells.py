"""Parsers for case table and manifest cells. Each raises ValueError with the cause. Independent of Django."""

import re
import unicodedata

from readerstudy.common.tables import MISSING_VALUES

POSITIVE_VALUES = {"yes", "y", "true", "present", "positive", "pos"}
NEGATIVE_VALUES = {"no", "n", "false", "absent", "negative", "neg"}
UNKNOWN_VALUES = MISSING_VALUES | {"unknown", "uncertain", "?"}

SEX_NAMES = {"F": "female", "M": "male", "O": "other"}
SEX_ALIASES = {code.lower(): name for code, name in SEX_NAMES.items()} | {"woman": "female", "man": "male"}

MAX_AGE_YEARS = 130
# Four decimals distinguish ages that differ by one day.
AGE_DECIMALS = 4
AGE_UNITS = {
    **dict.fromkeys(["y", "yo", "yr", "yrs", "year", "years"], 1.0),
    **dict.fromkeys(["m", "mo", "mos", "mth", "mths", "month", "months"], 12.0),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 365.25 / 7),
    **dict.fromkeys(["d", "day", "days"], 365.25),
}
_AGE_TERM_PATTERN = re.compile(r"((?:\d{1,5}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,2})?) ?([a-z]*) ?")
_AGE_PATTERN = re.compile(rf"(?P<bound>>=?|≥|\+)? ?(?P<terms>(?>{_AGE_TERM_PATTERN.pattern}){{1,3}})\+?(?:old)?")


def replace_no_break_spaces(name: str) -> str:
    """Return `name` with U+00A0 and U+202F, which occur in pasted text, replaced by spaces."""
    return re.sub("[\u00a0\u202f]", " ", name)


def parse_truth(text: str) -> int | None:
    """Return 1 if `text` is positive, 0 if negative, or None if unknown. Raise ValueError for any other value."""
    if (word := unicodedata.normalize("NFKC", text).casefold()) in UNKNOWN_VALUES:
        return None
    if word in POSITIVE_VALUES | NEGATIVE_VALUES:
        return int(word in POSITIVE_VALUES)
    if re.fullmatch(r"[01]([.,]0*)?(e\+?0+)?", word):
        return int(word[0])
    raise ValueError("must be 1 or 0 (or yes or no), or empty where unknown")


def parse_age(text: str, default_unit: str = "years") -> float | None:
    """Return years from forms such as 67, 0.5, 067Y, “2 y 6 mo”, 90+ and >89. `default_unit` is in `AGE_UNITS`."""
    if (text := unicodedata.normalize("NFKC", text).casefold()) in UNKNOWN_VALUES:
        return None
    match = _AGE_PATTERN.fullmatch(text)
    terms = _AGE_TERM_PATTERN.findall(match["terms"]) if match else []
    units = [unit or (default_unit if len(terms) == 1 else "") for _, unit in terms]
    if match and set(units) <= set(AGE_UNITS):
        amounts = [float(amount.replace(",", ".")) for amount, _ in terms]
        if match["bound"] == ">":
            amounts[-1] += 1
        years = sum(amount / AGE_UNITS[unit] for amount, unit in zip(amounts, units, strict=True))
        if years <= MAX_AGE_YEARS:
            return round(years, AGE_DECIMALS)
    raise ValueError(f"is not a number of years from 0 to {MAX_AGE_YEARS}, nor an age such as 067Y or 6 months")


def parse_sex(text: str) -> str | None:
    """Return a value of `SEX_NAMES`, `text` unchanged for a site-specific code, or None for unknown."""
    if (word := text.casefold()) in UNKNOWN_VALUES | {"u"}:
        return None
    return word if word in SEX_NAMES.values() else SEX_ALIASES.get(word, text)
