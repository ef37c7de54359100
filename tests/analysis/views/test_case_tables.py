import csv
import gzip
import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from analysis import case_tables, plans, runs
from analysis.models import PlanVersion
from analysis.stats import Plan
from readerstudy.cases import case_operations
from readerstudy.cases.case_tables import store
from readerstudy.cases.identity import compute_source_hash
from readerstudy.common.errors import InputError
from readerstudy.design import protocol
from readerstudy.models import Arm, CaseColumn, CaseValue
from readerstudy.overview.discarding import discard_draft
from readerstudy.records import integrity

pytestmark = pytest.mark.postgresql

TRUTH = "case,sdh\nC001,1\nC002,0\nC003,0"


class CaseTableClient:
    def __init__(self, client, study_fixture):
        self.client, self.study, self.coordinator = client, study_fixture.study, study_fixture.coordinator
        client.force_login(self.coordinator)

    def build_url(self, route):
        return reverse(f"analysis:{route}", args=[self.study.id])

    def post_api(self, text, route="api-case-table", columns=None, **fields):
        file = SimpleUploadedFile("truth.csv", text.encode())
        return self.client.post(self.build_url(route), {"file": file, "columns": json.dumps(columns or {}), **fields})

    def get_preview(self, text, **fields):
        return self.post_api(text, "api-case-table-preview", **fields).json()

    def save(self, text, **fields):
        response = self.post_api(text, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def post_page(self, **fields):
        return self.client.post(self.build_url("upload_case_table"), fields, follow=True)

    def get_column(self, name):
        text = self.client.get(self.build_url("case_table")).text
        return [row[name] for row in csv.DictReader(io.StringIO(text))]

    def change_plan(self, **settings):
        plan = Plan.from_dict(plans.get_current_plan(self.study).to_dict() | settings)
        plans.change_plan(
            self.study, self.coordinator, plan, base_version=plans.get_latest_version_number(self.study), reason="Test"
        )

    def change_items(self, **changes_by_key):
        items = [item | changes_by_key.get(item["key"], {}) for item in protocol.serialize_design(self.study)["items"]]
        protocol.apply_protocol(self.study, {"items": items}, self.coordinator)

    def set_source_names(self, *names):
        for case, name in zip(self.study.cases.all(), names, strict=True):
            self.study.cases.filter(id=case.id).update(source_hash=compute_source_hash(name))


@pytest.fixture
def table_client(client, draft):
    return CaseTableClient(client, draft)


def test_the_page_previews_then_stores_only_the_chosen_columns(table_client):
    table_client.set_source_names("Zorblat-b", "Zorblat-c", "Zorblat-a")
    text = "Fall;Patient name;Site;SDH present\nZorblat-a;Zorblat;A;yes\nzorblat-B;Zorblat;A;no\nZorblat-c;;B;yes"
    with CaptureQueriesContext(connection) as queries:
        response = table_client.post_page(file=SimpleUploadedFile("truth.csv", text.encode()))
        assert "choose the one column that identifies the cases" in response.text
        form = {"content": response.context["content"], "use:Fall": "case", "use:Site": "subgroup", "file_name": "t"}
        response = table_client.post_page(**form, save="", digest=response.context["preview"].digest)
        assert "Nothing was saved" in response.text
        assert "2 positive, 1 negative, 0 unknown. Adds 3." in response.text
        assert not CaseValue.objects.exists()
        response = table_client.post_page(**form, save="", digest=response.context["preview"].digest)
    assert "The case table is saved" in response.text
    assert (table_client.get_column("sdh"), table_client.get_column("site")) == (["0", "1", "1"], ["A", "B", "A"])
    assert "zorblat" not in str(queries.captured_queries).lower()


def test_the_api_stores_no_column_that_was_not_chosen(table_client):
    save_result = table_client.save("case,notes,site,sdh\nC001,see MRI,A,1\nC002,see MRI,A,0\nC003,,B,0")
    assert (save_result["columns_not_kept"], list(store.get_columns(table_client.study))) == (
        ["notes", "site"],
        ["truth:sdh"],
    )
    table_client.change_plan(subgroups=["site"])
    assert table_client.save("case,site\nC001,A\nC002,A\nC003,B")["columns_not_kept"] == []


@pytest.mark.parametrize(("match_by", "expected"), [("name", ["0", "0", "1"]), ("label", ["1", "0", "0"])])
def test_site_names_that_are_also_labels_require_match_by(table_client, match_by, expected):
    table_client.set_source_names("C002", "C003", "C001")
    assert "match both the site's case names and the study's labels" in table_client.post_api(TRUTH).json()["detail"]
    table_client.save(TRUTH, match_by=match_by)
    assert table_client.get_column("sdh") == expected


def test_ids_without_their_leading_zeros_match(table_client):
    table_client.set_source_names("007", "07", "010")
    table_client.save("Patient ID,sdh\n7,1\n07,0\n10,1")
    assert table_client.get_column("sdh") == ["1", "0", "1"]


def test_a_name_that_two_cases_share_is_rejected(table_client):
    table_client.set_source_names("a", "a", "b")
    assert "row 2: “a” matches the cases C001, C002" in table_client.post_api("case,sdh\na,1\nb,0").json()["detail"]


def test_a_second_upload_changes_only_its_own_cells(table_client):
    table_client.save(TRUTH)
    save_result = table_client.save("case,sdh,site\nC001,,A\nC002,,B\nC003,,B", columns={"site": "subgroup"})
    assert save_result["unchanged_columns"] == ["sdh"]
    save_result = table_client.save("case,sdh\nC002,1")
    assert (save_result["columns"][1]["replaced_cases"], save_result["cases_without_row"]) == (
        ["C002"],
        ["C001", "C003"],
    )
    assert (table_client.get_column("sdh"), table_client.get_column("site")) == (["1", "1", "0"], ["A", "B", "B"])
    assert "For sdh, it replaced 1 value and removed 0." in table_client.client.get(table_client.build_url("plan")).text


def test_removing_a_value_requires_the_digest_of_a_current_preview(table_client):
    table_client.save(TRUTH)
    text = "case,sdh\nC001,1\nC002,0\nC003,"
    assert "are removed for: C003" in table_client.post_api(text).json()["detail"]
    stale_digest = table_client.get_preview(text)["digest"]
    table_client.save("case,sdh\nC002,1")
    assert "changed after the preview" in table_client.post_api(text, digest=stale_digest).json()["detail"]
    table_client.save(text, digest=table_client.get_preview(text)["digest"])
    assert table_client.get_column("sdh") == ["1", "0", ""]


def test_the_download_uploads_unchanged(table_client):
    table_client.study.cases.update(age=0.25, sex="F")
    table_client.save("case,sdh\nC001,1")
    text = table_client.client.get(table_client.build_url("case_table")).text
    assert text.splitlines()[1:3] == ["C001,0.25,female,,,1,,,,,", "C002,0.25,female,,,unknown,,,,,"]
    event_count = table_client.study.events.count()
    table_client.save(text)
    assert table_client.study.events.count() == event_count


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        ("case,sdh\nC001,1\nC009,0", {}, "match no case, and are not stored: C009"),
        ("case,sdh\nx,1\ny,0", {}, "no value under “case”, such as “x”"),
        ("case,sdh\nC001,1\n,0", {}, "truth.csv, row 3: the case is empty"),
        ("case,sdh\nC001,1\nC002,0\nC003,maybe", {}, "truth.csv, row 4: sdh “maybe” must be 1 or 0"),
        ("case,sdh\nC001,1\nC002,\nC003,", {}, "no negatives"),
        (TRUTH, {"columns": {"Site": "subgroup"}}, "has no column “Site”. Its headings are: “case”, “sdh”"),
        (TRUTH, {"columns": {"sdh": "truth:sharpness"}}, "expected one of"),
        (TRUTH, {"columns": {"sdh": "subgroup"}}, "is a reserved name"),
        (TRUTH, {"columns": ["sdh"]}, "Expected a JSON object"),
    ],
)
def test_an_invalid_table_stores_nothing(table_client, text, fields, message):
    assert message in table_client.post_api(text, **fields).json()["detail"]
    assert not CaseColumn.objects.exists()


def test_truth_follows_its_item_through_renames(table_client):
    table_client.save(TRUTH)
    table_client.change_items(sdh={"key": "subdural"})
    table_client.change_items(subdural={"label": "Subdural"})
    table_client.change_items(subdural={"key": "edh"}, edh={"key": "subdural"})
    assert (table_client.get_column("edh"), table_client.get_column("subdural")) == (["1", "0", "0"], ["", "", ""])
    with pytest.raises(InputError, match="“Subdural” has a stored truth"):
        table_client.change_items(edh={"key": "fracture", "label": "Fracture"})
    assert integrity.verify_study(table_client.study) == []


def test_an_excluded_case_preserves_and_receives_truth(table_client):
    table_client.save(TRUTH)
    case = table_client.study.cases.first()
    case_operations.exclude_case(case, table_client.coordinator, reason="Motion")
    table_client.save("case,sdh,iph\nC001,1,1\nC002,1,0\nC003,0,0")
    case_operations.include_case(case, table_client.coordinator)
    assert (table_client.get_column("sdh"), table_client.get_column("iph")) == (["1", "1", "0"], ["1", "0", "0"])


def test_a_column_is_in_use_only_if_the_analysis_uses_it(table_client):
    def get_usage():
        columns = table_client.client.get(table_client.build_url("api-case-table-columns")).json()["columns"]
        return {column["name"]: column["in_use"] for column in columns}

    table_client.save("case,sdh,iph,site\nC001,1,1,A\nC002,0,0,B", columns={"site": "subgroup"})
    table_client.change_items(iph={"role": "other"})
    assert get_usage() == {"truth:sdh": True, "truth:iph": False, "site": False}
    table_client.change_plan(subgroups=["site"], truth="reference")
    assert get_usage() == {"truth:sdh": False, "truth:iph": False, "site": True}


def test_a_purge_erases_a_column_from_the_table_and_from_stored_runs(client, finished_study):
    table_client = CaseTableClient(client, finished_study)
    text = "case,ward,sdh\nC001,Zorblat,0\nC002,Zorblat,1\nC003,B,1\nC004,B,1"
    table_client.save(text, columns={"ward": "subgroup"})
    runs.get_or_create_run(table_client.study, table_client.coordinator, plans.get_current_plan(table_client.study))
    table_client.change_plan(subgroups=["ward"])
    results = client.get(table_client.build_url("results")).context["subject"].results
    assert [results.get("patients", item, "all", "count").value for item in ("sdh", "iph")] == [3, 2]
    assert results.get("agreement", "iph", "corrected", "rate", "ward=Zorblat").value == 0.5

    purge_url = f"{table_client.build_url('purge_column')}?name=ward"
    assert "cannot be undone" in client.get(purge_url).text
    response = client.post(
        table_client.build_url("api-purge-column"), {"name": "ward"}, content_type="application/json"
    )
    assert "cannot be undone" in response.json()["detail"]
    assert "The column is purged" in client.post(purge_url, follow=True).text
    assert b"Zorblat" not in case_tables.build_case_csv(table_client.study)
    for run in table_client.study.runs.all():
        assert b"Zorblat" not in gzip.decompress(run.cases) + gzip.decompress(run.results)
        assert runs.count_irreproducible_results(run) == 0
    assert integrity.verify_study(table_client.study) == []

    table_client.save(text)
    assert "Zorblat" in client.get(table_client.build_url("results")).text


TAMPERING = {
    "changed truth": lambda: CaseValue.objects.filter(case__label="C002").update(value=1),
    "deleted truth": lambda: CaseColumn.objects.all().delete(),
    "truth of another item": lambda: CaseColumn.objects.update(item=CaseColumn.objects.get().study.items.last()),
    "changed plan": lambda: PlanVersion.objects.update(settings=Plan(margin=0.2).to_dict()),
    "deleted amendment": lambda: PlanVersion.objects.last().delete(),
    "another reference arm": lambda: Arm.objects.filter(role="reference").update(role="other"),
}


@pytest.mark.parametrize("tamper", TAMPERING.values(), ids=TAMPERING)
def test_tampering_with_truth_or_plan_is_detected_even_after_later_changes(client, study_fixture, tamper):
    table_client = CaseTableClient(client, study_fixture)
    table_client.save(TRUTH)
    table_client.change_plan(margin=0.1)
    assert integrity.verify_study(table_client.study) == []
    tamper()
    assert len(integrity.verify_study(table_client.study)) == 1
    table_client.save("case,iph\nC001,1\nC002,0")
    table_client.change_plan(margin=0.15)
    assert len(integrity.verify_study(table_client.study)) == 1


def test_removing_a_case_or_discarding_the_draft_deletes_values_without_an_integrity_error(table_client):
    table_client.save(TRUTH)
    case_operations.remove_case(table_client.study.cases.first(), table_client.coordinator)
    assert (CaseValue.objects.count(), integrity.verify_study(table_client.study)) == (2, [])
    discard_draft(table_client.study, table_client.coordinator)
    assert (CaseColumn.objects.count(), integrity.verify_study(table_client.study)) == (0, [])


def test_a_no_break_space_in_a_case_name_matches_a_space(table_client):
    table_client.set_source_names("Head 1", "Head\u00a02", "Head 3")
    table_client.save("case,sdh\nHead\u00a01,1\nHead\u00a02,0\nHead\u202f3,1")
    assert store.load_values(table_client.study) == {"truth:sdh": {"C001": 1, "C002": 0, "C003": 1}}
