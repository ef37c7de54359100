"""Replaces a study's accounts with pseudonyms, in its audit trail and in text that names a user."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import IO, Any

from readerstudy.common.tables import encode_csv
from readerstudy.models import Study
from readerstudy.models.people import UNKNOWN_USER_PSEUDONYM
from readerstudy.records.exports import build_audit_rows

AUDIT_COLUMNS = ("at", "user", "action", "detail")
AUDIT_BATCH_SIZE = 2000
# The keys of an event's detail that can hold a person's name or address, a server's name, or the schedule's seed.
PRIVATE_KEYS = ("name", "email", "username", "subject", "cause", "server", "seed")
PRIVATE_KEY_PATTERN = re.compile(f'"({"|".join(PRIVATE_KEYS)})":')


def build_pseudonyms(study: Study) -> dict[str, str]:
    """Return a pseudonym by username: a reader's label, or text such as "Coordinator 2"."""
    pseudonyms, role_counts = {}, Counter[str]()
    for member in study.members.select_related("user"):
        if member.user:
            role_counts[member.role] += 1
            pseudonyms[member.user.username] = member.label or f"{member.get_role_display()} {role_counts[member.role]}"
    return pseudonyms


def _iter_audit_rows(study: Study, pseudonyms: Mapping[str, str]) -> Iterator[tuple[Any, ...]]:
    for timestamp, username, action, detail_json, _ in build_audit_rows(study):
        if PRIVATE_KEY_PATTERN.search(detail_json):  # Most events have none, and need not be parsed.
            detail = {key: value for key, value in json.loads(detail_json).items() if key not in PRIVATE_KEYS}
            detail_json = json.dumps(detail, ensure_ascii=False)
        yield timestamp, username and pseudonyms.get(username, UNKNOWN_USER_PSEUDONYM), action, detail_json


def write_audit_csv(study: Study, pseudonyms: Mapping[str, str], file: IO[bytes]) -> None:
    """Write the audit trail in batches. Its signatures are omitted, because only this server's key can verify them."""
    file.write(encode_csv(AUDIT_COLUMNS, []))
    rows = _iter_audit_rows(study, pseudonyms)
    while batch := list(islice(rows, AUDIT_BATCH_SIZE)):
        file.write(encode_csv(batch[0], batch[1:]).removeprefix(codecs.BOM_UTF8))
