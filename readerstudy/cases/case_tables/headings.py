"""Recognises age, sex and truth columns by their headings. Independent of Django."""

import re
import unicodedata
from collections.abc import Mapping

from readerstudy.cases.case_tables.cells import AGE_UNITS

AGE_QUALIFIERS = {"patient", "patients", "pt", "subject", "s", "at", "in", "scan", "exam", "imaging", "ct", "mri"}
TRUTH_WORDS = {"truth", "groundtruth", "gt", "gold", "standard", "reference", "ref"}
TRUTH_QUALIFIERS = TRUTH_WORDS | {
    *("ground", "true", "present", "presence", "positive", "has", "is", "of", "for"),
    *("label", "final", "confirmed", "diagnosis", "finding"),
}
# Legends consistent with `parse_truth`. A reversed one, such as “0 = yes”, is not stripped, and prevents a match.
_LEGEND_PATTERN = re.compile(
    r"\b(1 ?[=:] ?(yes|present|positive)|0 ?[=:] ?(no|absent|negative)"
    r"|yes[ /_-]no|no[ /_-]yes|y[ /_-]n|1[ /_-]0|0[ /_-]1|present/absent|true/false)\b"
)
_FREE_TEXT_PATTERN = re.compile(
    r"((patient|pt|subject|first|last|family|full|given) ?(s )?)?name|surname|initials|mrn|dob"
    r"|.*\b(notes?|comments?|remarks?|birth\w*)\b.*"
)


def split_words(heading: str) -> list[str]:
    """Return the words of `heading` in lower case and US spelling: “SubduralHaematoma (Y/N)” → subdural, hematoma."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading)).casefold().replace("_", " ")
    return re.findall(r"[^\W_]+", _LEGEND_PATTERN.sub(" ", text).replace("haem", "hem").replace("oedema", "edema"))


def is_age_heading(heading: str) -> bool:
    return set(split_words(heading)) - AGE_QUALIFIERS - set(AGE_UNITS) in ({"age"}, {"patientage"})


def get_age_unit(heading: str) -> str:
    """Return the unit in `heading`, as in “Age (months)”, or "years" by default."""
    return next((word for word in split_words(heading) if word in AGE_UNITS), "years")


def is_sex_heading(heading: str) -> bool:
    words = set(split_words(heading)) - AGE_QUALIFIERS - {"m", "f", "o"}
    return bool(words) and words <= {"sex", "gender", "patientsex"}


def is_patient_heading(heading: str) -> bool:
    """Return whether `heading` names a patient's identifier, as in “Patient ID”."""
    return bool(re.fullmatch("patient(id|number|no|nr|code|label)?", "".join(split_words(heading))))


def is_free_text_heading(heading: str) -> bool:
    """Return whether `heading` suggests a column of names or notes."""
    return bool(_FREE_TEXT_PATTERN.fullmatch(" ".join(split_words(heading))))


def is_unnamed_truth_heading(heading: str) -> bool:
    """Return whether `heading` is “truth” or a synonym, without an item name."""
    words = set(split_words(heading))
    return words <= TRUTH_QUALIFIERS and (bool(words & {"truth", "groundtruth", "gt", "gold"}) or "standard" in words)


def find_named_items(heading: str, item_labels: Mapping[str, str]) -> list[str]:
    """Return the keys of items whose key or label equals `heading`, or else equals it apart from `TRUTH_QUALIFIERS`."""
    words = split_words(heading)
    exact_keys, qualified_keys = [], []
    for key, label in item_labels.items():
        names = _split_item_names(key, label)
        if "".join(words) in map("".join, names):
            exact_keys.append(key)
        elif _contains_any_name(words, names) and set(words) <= TRUTH_QUALIFIERS.union(*names):
            qualified_keys.append(key)
    return exact_keys or qualified_keys


def find_mentioned_items(heading: str, item_labels: Mapping[str, str]) -> list[str]:
    """Return the keys of items whose key or label occurs in `heading`, as in “SDH on follow-up MRI”."""
    words = split_words(heading)
    return [key for key, label in item_labels.items() if _contains_any_name(words, _split_item_names(key, label))]


def _split_item_names(key: str, label: str) -> list[list[str]]:
    return [words for name in (key, label) if (words := split_words(name))]


def _contains_any_name(words: list[str], names: list[list[str]]) -> bool:
    return any(set(name) <= set(words) for name in names)
