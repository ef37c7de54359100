"""The report discloses accepted warnings, short reads and changes of truth."""

import io

from django.urls import reverse

from analysis import history, plans, runs
from analysis.report.conclusion import build_conclusion
from readerstudy.jobs import job_queue
from readerstudy.models import Read
from readerstudy.records import integrity
from tests.factories import add_case, make_head_volume, start_launch

TRUTH_TABLE = "case,sdh\nC001,{}\nC002,0\nC003,1\nC004,{}\n"


def build_context(fixture):
    run = runs.get_or_create_run(fixture.study, fixture.statistician, plans.get_current_plan(fixture.study))
    return runs.build_report_context(run)


def find_entries(context, text):
    return [description for _, description in context.history if text in description]


def get_primary_result(context):
    """Return the primary difference with its interval and p-value, as the conclusion states it."""
    return build_conclusion(context).paragraphs[0].partition(" arm is ")[2].partition(", for ")[0]


def test_a_change_of_truth_needs_a_reason_and_is_reported_with_the_result_before_and_after(client, finished_study):
    study = finished_study.study

    def upload_table(*values, **fields):
        file = io.BytesIO(TRUTH_TABLE.format(*values).encode())
        file.name = "truth.csv"
        return client.post(reverse("analysis:api-case-table", args=[study.id]), {"file": file, **fields})

    def change_truth(**fields):
        body = {"case": "c001", "item": "sdh", "truth": "negative"} | fields
        return client.post(reverse("analysis:api-change-truth", args=[study.id]), body, content_type="application/json")

    assert "Upload it for all cases first" in change_truth(reason="Typo").text
    assert upload_table(1, 0).status_code == 200
    first_context = build_context(finished_study)
    assert "needs a reason" in change_truth(reason=" ").text
    assert "needs a reason" in upload_table(1, 1).text
    assert "no case C9" in change_truth(case="C9", reason="Typo").text
    assert change_truth(reason="MRI on day 3").status_code == 204
    assert "already negative" in change_truth(reason="Again").text
    second_context = build_context(finished_study)
    assert upload_table(0, 1, reason="Adjudicated").status_code == 200
    context = build_context(finished_study)

    first, second, third = map(get_primary_result, (first_context, second_context, context))
    assert first != second
    single_change, table_change = find_entries(context, "changed the truth")
    assert "from positive to negative in C001" in single_change
    assert single_change.endswith(f"was {first} before this change, and {second} after it. Reason: MRI on day 3")
    assert table_change.endswith(f"was {second} before this change, and {third} after it. Reason: Adjudicated")
    assert (
        f"The truth of 2 cases was changed after launch. The primary difference is {first} with" in context.cautions[-1]
    )
    assert find_entries(runs.build_report_context(study.runs.last()), "changed the truth") == []

    client.force_login(finished_study.coordinator)
    purge_url = reverse("analysis:purge_column", args=[study.id]) + "?name=truth:sdh"
    assert "needs a reason" in client.post(purge_url, follow=True).text
    client.post(purge_url, {"reason": "Use the reference arm"})
    assert f"was {third} before" in find_entries(build_context(finished_study), "Use the reference arm")[0]
    assert integrity.verify_study(study) == []


def test_short_and_partial_reads_are_counted_by_reader_and_arm(finished_study):
    Read.objects.update(seconds=5, slices_seen=[0, 1])
    reads = Read.objects.filter(session__reader__number=1, viewports__series__arm__key="corrected")
    reads.update(seconds=4.9)
    reads.filter(case__label="C001").update(slices_seen=[3])
    Read.objects.filter(session__reader__number=2, case__label="C002").update(seconds=0, slices_seen=[])
    context = build_context(finished_study)
    assert find_entries(context, "finished read") == [
        "Of 21 finished reads, 4 took less than 5 s of active time (R1: 4; Corrected: 4), and 1 showed less than 25% "
        "of the slices (R1: 1; Corrected: 1). They are all analysed. "
        "No time or slices were recorded for 3 finished reads."
    ]
    assert context.cautions == ["4 of 21 reads took less than 5 s of active time."]


def test_only_the_warnings_of_the_launch_that_succeeded_are_reported(draft):
    study = draft.study
    add_case(study, "C004", **{arm.key: make_head_volume(arm.position) for arm in study.arms.all()})
    start_launch(study, draft.coordinator)
    job_queue.cancel_jobs(study.jobs.all())
    job_queue.run_job(start_launch(study, draft.coordinator).id)
    study.refresh_from_db()
    (description,) = [text for _, text in history.list_entries(study) if "accepted the warning" in text]
    assert description.startswith("coordinator accepted the warning “duplicate scan”: One scan is in two places")
    assert "C004 (Motion is C001's Motion;" in description
