"""Client-side attribute matching, for filters that a server ignores or rejects."""

import unicodedata
from collections.abc import Mapping
from fnmatch import fnmatchcase

from imaging.dicom.radiographs import MODALITY_CODES as RADIOGRAPH_CODES
from imaging.modalities import RADIOGRAPHY
from imaging.pacs.client import Filters


def get_modality_codes(code: str) -> tuple[str, ...]:
    """Return the values of Modality that a study of modality `code` can import."""
    return RADIOGRAPH_CODES if code == RADIOGRAPHY.code else (code,)


def matches_filters(values: Mapping[str, str], filters: Filters) -> bool:
    """Return whether `values` match all `filters`, ignoring case and accents. A keyword not in `values` matches."""
    return all(
        _matches_filter(keyword, values[keyword], pattern) for keyword, pattern in filters.items() if keyword in values
    )


def _matches_filter(keyword: str, value: str, pattern: str) -> bool:
    if keyword == "StudyDate":
        first_date, _, last_date = pattern.partition("-")
        return bool(value) and first_date <= value <= (last_date or value)
    if keyword == "Modality":
        return not value or value in get_modality_codes(pattern)
    # DICOM has the wildcards * and ?, but no character classes.
    return fnmatchcase(_normalize_text(value), _normalize_text(pattern).replace("[", "[[]"))


def _normalize_text(text: str) -> str:
    decomposed_text = unicodedata.normalize("NFKD", text.casefold())
    return "".join(character for character in decomposed_text if not unicodedata.combining(character))
