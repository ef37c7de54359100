def collapse_whitespace(response):
    """Return the HTML of `response` with each whitespace sequence replaced by one space."""
    return " ".join(response.text.split())
