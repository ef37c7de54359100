"""Every page and API route executes as many queries for a large study as for a small one."""

import itertools

import pytest
from django.db import connection, reset_queries
from django.test.utils import CaptureQueriesContext

from tests.factories import create_study_fixture, finish_session, get_session, make_head_volume
from tests.readerstudy.site.test_roles import build_url, build_url_kwargs, create_logged_in_client, iter_routes

VOLUME_SEEDS = itertools.count()


def count_queries_by_page(study_fixture, url_kwargs):
    counts = {}
    for role in ("coordinator", "reader"):
        client = create_logged_in_client(getattr(study_fixture, role))
        for route, arguments in iter_routes():
            # The query log has a maximum length, beyond which counts are wrong.
            reset_queries()
            with CaptureQueriesContext(connection) as queries:
                response = client.get(build_url(route, arguments, url_kwargs))
            if response.status_code == 200:
                counts[role, route] = len(queries)
    return counts


def count_study_queries(prefix, **study_options):
    # Distinct scans, because an erasure's preview queries each study that has the patient.
    study_options["volume"] = lambda _: make_head_volume(next(VOLUME_SEEDS))
    study_fixture = create_study_fixture(prefix, **study_options)
    for reader in study_fixture.readers[2:]:
        finish_session(get_session(reader))
    url_kwargs = build_url_kwargs(study_fixture)
    draft = create_study_fixture(f"{prefix}draft-", launch=False, **study_options)
    draft_url_kwargs = url_kwargs | {"study_id": draft.study.id}
    return count_queries_by_page(study_fixture, url_kwargs), count_queries_by_page(draft, draft_url_kwargs)


@pytest.mark.postgresql
@pytest.mark.extended
def test_query_counts_do_not_grow_with_readers_and_cases(db):
    small_counts, large_counts = (
        count_study_queries("small-", case_count=3, reader_count=2),
        count_study_queries("large-", case_count=6, reader_count=4),
    )
    assert len(small_counts[0]) > 50
    for small, large in zip(small_counts, large_counts, strict=True):
        assert {
            page: (small.get(page), large.get(page)) for page in small | large if small.get(page) != large.get(page)
        } == {}
