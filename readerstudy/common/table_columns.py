"""Maps a table's headings to column roles, by alias or by the user's explicit choice. Does not depend on Django."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from readerstudy.common.errors import InputError

MAX_LISTED_HEADINGS = 30

# In order of priority, for a table that has several of them.
CASE_ALIASES = dict.fromkeys(
    [
        *(
            f"{noun}{suffix}"
            for noun in ("case", "patient", "subject", "participant", "exam", "examination", "study", "scan", "image")
            for suffix in ("_id", "_number", "_no", "_nr", "_code", "_label", "")
        ),
        *("case_name", "accession", "accession_number", "id", "name"),
    ],
    "case",
)


class ColumnError(InputError):
    """A table's columns could not be assigned to roles. `headings` lists the options for a column selector."""

    def __init__(self, cause: str, headings: Sequence[str], role: str, *, is_list: bool = False) -> None:
        self.headings = [heading for heading in headings if heading]
        listing = ", ".join(f"“{heading[:60]}”" for heading in self.headings[:MAX_LISTED_HEADINGS]) or "none"
        if len(self.headings) > MAX_LISTED_HEADINGS:
            listing += f" and {len(self.headings) - MAX_LISTED_HEADINGS:,} more"
        option = f'{role}="HEADING,HEADING"' if is_list else f'{role}="HEADING"'
        super().__init__(
            f"{cause} Its headings are: {listing}. "
            f"Say which column is which on the page, or on the command line with --column {option}."
        )


def compute_column_key(heading: str) -> str:
    """Return the canonical key of `heading`: “Mass effect ” and “mass_effect” both map to `mass_effect`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


def normalize_heading(heading: str) -> str:
    """Return `heading` without punctuation or a trailing unit: “Patient.ID” → `patientid`, “Age (years)” → `age`."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=.)[(\[][^(\[]{0,200}[)\]]\W*$", "", compute_column_key(heading)))


def assign_column_keys(
    headings: Sequence[str], aliases: Mapping[str, str], column_map: Mapping[str, str], required: Collection[str] = ()
) -> list[str]:
    """Return each heading's role or, if it has none, its `compute_column_key`. An empty key marks an ignored column.

    A role is assigned to its heading in `column_map`, else to the heading with its name, else to its first alias.
    """
    original_keys = [compute_column_key(heading) for heading in headings]
    keys = ["" if key in column_map else key for key in original_keys]
    roles = dict.fromkeys([*required, *aliases.values()])
    assigned_indices = {index for index, key in enumerate(keys) if key in roles}
    for role, heading in column_map.items():
        for index, key in enumerate(original_keys):
            if key and key == compute_column_key(heading):
                keys[index] = role
                assigned_indices.add(index)

    indices_by_heading: dict[str, list[int]] = {}
    for index, heading in enumerate(headings):
        if keys[index] and index not in assigned_indices:
            indices_by_heading.setdefault(normalize_heading(heading), []).append(index)
    present_keys = {*keys, *column_map}
    for alias, role in [*zip(roles, roles, strict=True), *aliases.items()]:
        # Multiple matches, such as “Score (FBP)” and “Score (IR)”, are ambiguous, so the role is not assigned.
        if role not in present_keys and len(matches := indices_by_heading.pop(normalize_heading(alias), [])) == 1:
            keys[matches[0]] = role
            present_keys.add(role)
    return keys


def parse_column_options(options: Iterable[str]) -> list[tuple[str, str]]:
    """Return (role, heading) for each `--column` value in `options`. An empty heading disables the role."""
    pairs = []
    for option in options:
        role, separator, heading = option.partition("=")
        if not separator or not compute_column_key(role):
            raise InputError(f'--column {option}: expected ROLE="HEADING", as in --column case="Patient ID".')
        pairs.append((compute_column_key(role), heading.strip().strip("\"'“”")))
    return pairs
