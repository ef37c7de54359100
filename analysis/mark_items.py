"""The names of a study's items in the analysis.

A marks item is two there: a lesion item with its own key, scored by a read's highest rating, and an item of marks.
"""

from analysis.stats.marks import DEFAULT_MARK_ITEM
from readerstudy.models import Study
from readerstudy.truth.lesions import select_marks_items


def format_mark_item(key: str) -> str:
    """Return the name for the marks of the item `key` in a study with several. No key contains a dot."""
    return f"{DEFAULT_MARK_ITEM}.{key}"


def get_mark_item_names(study: Study) -> dict[str, str]:
    """Return the name of each item of marks, by the key of the study's item."""
    keys = list(select_marks_items(study).values_list("key", flat=True))
    return {key: format_mark_item(key) if len(keys) > 1 else DEFAULT_MARK_ITEM for key in keys}


def get_item_labels(study: Study) -> dict[str, str]:
    labels = dict(study.items.values_list("key", "label"))
    return labels | {name: f"{labels[key]} (localised)" for key, name in get_mark_item_names(study).items()}
