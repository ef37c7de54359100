"""Bulk-insert random scores and a valid audit log for a study. Saving them individually takes an hour."""

import random
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import transaction
from django.db.models import Prefetch
from django.utils import timezone

from readerstudy.core import audit, database
from readerstudy.core.erasable_detail import HASHES_KEY
from readerstudy.models import Answer, AuditEvent, AuditHead, ErasableDetail, Read, Study, Viewport
from readerstudy.reading.sessions import get_audit_fields


@transaction.atomic
def insert_random_answers(study: Study) -> None:
    """Insert an answer for every item of every read in `study`. Each reader's first session remains open."""
    reads = Read.objects.filter(session__reader__study=study)
    items, now, rng = list(study.items.all()), timezone.now(), random.Random(0)
    scored_reads = [
        (read, [rng.randint(1, 5) for _ in items])
        for read in reads.select_related("session__reader", "case")
        .prefetch_related(Prefetch("viewports", Viewport.objects.defer("series__image", "series__display")))
        .order_by("session__number", "position")
    ]
    answers = (
        (read.id, item.id, 1, value, uuid4())
        for read, values in scored_reads
        for item, value in zip(items, values, strict=True)
    )
    database.insert_rows(Answer, ("read", "item", "version", "value", "request_id"), answers)
    audit_head, key = AuditHead.objects.get(id=study.id), str(settings.AUDIT_KEY)

    detail_rows = []

    def generate_events() -> Iterator[tuple[Any, ...]]:
        for read, values in scored_reads:
            user_id, audit_fields = read.session.reader.user_id, {"read": str(read.id), **get_audit_fields(read)}
            for item, value in zip(items, values, strict=True):
                salt, content = audit.generate_salt(), {"value": value}
                detail_rows.append((read.case_id, salt, content))
                hashes = {read.case.label: audit.compute_detail_hash(salt, content)}
                event = audit.Event(
                    study.id,
                    user_id,
                    audit.Action.ANSWERED,
                    audit_fields | {"item": item.key, "version": 1, HASHES_KEY: hashes},
                    now,
                )
                digest, audit_head.seal = audit.compute_digest_and_seal(key, audit_head.seal, event)
                yield *event, digest

    previous_event_id = study.events.latest("id").id
    database.insert_rows(AuditEvent, (*audit.Event._fields, "digest"), generate_events())
    event_ids = study.events.filter(id__gt=previous_event_id).values_list("id", flat=True)
    details = ((event_id, *row) for event_id, row in zip(event_ids, detail_rows, strict=True))
    database.insert_rows(ErasableDetail, ("event", "case", "salt", "content"), details)
    audit_head.save()
    reads.update(finished=True)
