import pytest

from readerstudy.common.text import format_count


@pytest.mark.parametrize(("count", "expected"), [(0, "0 cases"), (1, "1 case"), (1.0, "1 case"), (1e3, "1,000 cases")])
def test_a_count_is_formatted_as_an_integer_with_its_noun(count, expected):
    assert format_count(count, "case") == expected
