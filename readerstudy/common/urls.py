import re

SECURE_URL_PATTERN = re.compile(r"(https://[^/@?#\s]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/\S*)?")


def is_secure_url(url: str) -> bool:
    """Return whether `url` uses HTTPS, or HTTP on loopback, and has no credentials."""
    return bool(SECURE_URL_PATTERN.fullmatch(url))
