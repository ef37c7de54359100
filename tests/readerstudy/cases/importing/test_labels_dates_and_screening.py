import io

import pytest

from readerstudy.cases.importing import flow
from readerstudy.cases.importing.local import import_from_path
from readerstudy.cases.importing.manifest import read_manifest
from readerstudy.common.errors import InputError
from readerstudy.core.patient_groups import list_patient_groups
from readerstudy.design import studies
from readerstudy.models import CaseOrigin
from readerstudy.overview.discarding import discard_draft
from tests.dicom_files import save_nifti


@pytest.fixture
def manifest(tmp_path):
    for seed, name in enumerate("abc"):
        save_nifti(tmp_path / f"{name}.nii", seed)
    (tmp_path / "list.csv").write_text(
        "case,arm,path,Scan date,Patient ID\n"
        "x,motion,a.nii,28/02/2024,7\nx,reference,b.nii,02/03/2024,\ny,motion,c.nii,,7\n"
    )
    return tmp_path / "list.csv"


def test_no_two_studies_get_the_same_label_even_after_a_discard(empty_draft, manifest):
    user = empty_draft.coordinator
    assert {link.label for link in import_from_path(empty_draft.study, manifest).links} == {"C001", "C002"}
    discard_draft(empty_draft.study, user)
    for code in "BC":
        links = import_from_path(studies.create_study(user, name=code), manifest).links
        assert {link.label for link in links} == {f"C{code}001", f"C{code}002"}


def test_a_manifest_gives_patients_and_dates_of_which_only_intervals_are_stored(study, manifest):
    import_from_path(study, manifest)
    assert list(flow.find_cases_outside_window(study).values()) == [3]
    assert set(CaseOrigin.objects.values_list("masked_first_day", flat=True)) == {None}
    assert list_patient_groups(study, study.cases.all()) == [["C001", "C002"]]


def read_days(*cells):
    text = "case;arm;path;date\n" + "".join(f"c{index};motion;a;{cell}\n" for index, cell in enumerate(cells))
    return [row.day for row in read_manifest(io.BytesIO(text.encode()), {"motion": "motion"})]


@pytest.mark.parametrize(
    "cells",
    [
        ("20240302", "2024-03-13 14:05:00"),
        ("2.3.2024", "13.3.2024"),
        ("3/2/24", "3/13/24 2:05 PM"),
        ("02-Mar-24", "March 13, 2024"),
    ],
)
def test_dates_are_read_in_common_notations(cells):
    assert read_days(*cells) == [738947, 738958]


@pytest.mark.parametrize("cells", [("02/03/2024", "04/03/2024"), ("13/03/2024", "03/13/2024"), ("2024-02-30",)])
def test_an_ambiguous_or_invalid_date_is_refused_without_quoting_it(cells):
    with pytest.raises(InputError, match="YYYY-MM-DD") as error:
        read_days(*cells)
    assert "2024" not in str(error.value)


def test_screening_counts_head_the_flow_and_must_add_up(draft, client):
    client.force_login(draft.coordinator)
    url, api_url = (
        f"/studies/{draft.study.id}/imports/flow/screening/",
        f"/api/studies/{draft.study.id}/flow/screening/",
    )
    form = {"screened_count": 1203, "exclusions": "No pair: 1,100\r\n\r\nAge: under 18 (n = 101)"}
    page = client.post(url, form).text
    assert "fewer than the 1,201 excluded" in page
    assert "Age: under 18 (n = 101)</textarea>" in page
    client.post(url, form | {"screened_count": 1210})
    assert client.get(api_url).json()["exclusions"][1] == {"reason": "Age: under 18", "count": 101}
    draft.study.refresh_from_db()
    screened, collected, _ = flow.compute_stages(draft.study)
    assert screened.excluded == {"No pair": 1100, "Age: under 18": 101, flow.UNEXPLAINED: 6}
    assert (screened.count, collected.count) == (1210, 3)
    client.put(api_url, {"screened_count": None}, content_type="application/json")
    draft.study.refresh_from_db()
    assert flow.compute_stages(draft.study)[0] == collected
