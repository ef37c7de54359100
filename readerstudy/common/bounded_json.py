"""Parsing of user-supplied JSON, within limits that later recursion and float conversion can rely on."""

import json
from typing import Any

MAX_DEPTH = 32
MAX_INTEGER_DIGITS = 39  # An analysis plan's seed has up to 128 bits.


def _parse_integer(text: str) -> int:
    if (digit_count := len(text.lstrip("-"))) > MAX_INTEGER_DIGITS:
        raise ValueError(f"an integer has {digit_count:,} digits, and the limit is {MAX_INTEGER_DIGITS}")
    return int(text)


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_exceeds_depth(child, max_depth - 1) for child in children)


def parse_json(content: str | bytes, **options: Any) -> Any:
    """Parse `content` with `json.loads`. Raise ValueError if it exceeds `MAX_DEPTH` or `MAX_INTEGER_DIGITS`."""
    depth_error = ValueError(f"arrays and objects are nested more than {MAX_DEPTH} levels deep")
    try:
        value = json.loads(content, parse_int=_parse_integer, **options)
    except RecursionError:
        raise depth_error from None
    if _exceeds_depth(value, MAX_DEPTH):
        raise depth_error
    return value
