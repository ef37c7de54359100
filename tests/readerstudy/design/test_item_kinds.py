import pytest

from readerstudy.common.errors import InputError
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.models import Item


def build_item_kind(kind):
    """Return the `ItemKind` for `kind`, after `clean_design` on an item with scale, minimum and maximum all set."""
    item_kind = get_item_kind(Item(label="A", kind=kind, scale=["left", "right"], minimum=-1.5, maximum=30.0))
    item_kind.clean_design()
    return item_kind


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("likert", (["left", "right"], None, None)),
        ("choice", (["left", "right"], None, None)),
        ("yes_no", ([], None, None)),
        ("number", ([], -1.5, 30)),
        ("text", ([], None, None)),
    ],
)
def test_the_parameters_of_other_kinds_are_reset(kind, expected):
    item = build_item_kind(kind).item
    assert (item.scale, item.minimum, item.maximum) == expected


@pytest.mark.parametrize(
    ("kind", "value", "stored", "exported"),
    [
        ("likert", 2.0, 2, 2),
        ("choice", 2, 2, "right"),
        ("yes_no", 0, 0, 0),
        ("number", 30.0, 30, 30),
        ("number", -1.5, -1.5, -1.5),
        ("text", " a\0b ", "ab", "ab"),
    ],
)
def test_a_valid_answer_is_normalized_and_exported(kind, value, stored, exported):
    item_kind = build_item_kind(kind)
    assert repr(item_kind.validate_answer(value)) == repr(stored)
    assert item_kind.export_answer(stored) == exported


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("likert", [0, 3, 1.5, "1", True, [1]], "A takes a whole number from 1 to 2"),
        ("choice", [0, "left"], "A takes a whole number from 1 to 2"),
        ("yes_no", [2, True, "yes"], "A takes a whole number from 0 to 1"),
        ("number", [-2, 30.1, float("nan"), "3", False], "A takes a number from -1.5 to 30"),
        ("text", [1, "x" * 4001], "A is text of at most 4000"),
    ],
)
def test_an_invalid_answer_is_rejected_with_the_valid_range(kind, values, message):
    for value in values:
        with pytest.raises(InputError, match=message):
            build_item_kind(kind).validate_answer(value)


@pytest.mark.parametrize("kind", ["likert", "choice", "yes_no", "number"])
def test_a_form_field_yields_a_valid_answer_or_none(kind):
    item_kind = build_item_kind(kind)
    field = item_kind.build_form_field()
    assert (item_kind.validate_answer(field.clean("1")), field.clean("")) == (1, None)
