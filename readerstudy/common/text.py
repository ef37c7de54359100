def format_count(count: float, noun: str) -> str:
    """Return `count` with `noun`, pluralized. `count` is an integer, which results tables store as a float."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"
