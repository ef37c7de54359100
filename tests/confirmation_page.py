"""Submits the confirmation page as a browser does."""

import html
import re


def submit_confirmation(client, page):
    """POST the values of the inputs on `page` to its URL, and follow redirects."""
    assert "core/confirm.html" in [template.name for template in page.templates]
    data = {}
    for name, value in re.findall(r'<input[^>]* name="([^"]+)"[^>]* value="([^"]*)"', page.text):
        data.setdefault(name, []).append(html.unescape(value))
    return client.post(page.request["PATH_INFO"], data, follow=True)
