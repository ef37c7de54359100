from dataclasses import replace

from django.urls import reverse
from playwright.sync_api import expect

from analysis.report.context import ReportContext
from analysis.report.files import write_files
from tests.analysis.studies import analyze_paper_study
from tests.factories import PASSWORD, finish_study

PRINTED_WIDTH = 703  # A4 width minus margins, in CSS pixels


def test_the_report_renders_offline_and_fits_a_printed_page(page, tmp_path):
    report_context = ReportContext(analysis=analyze_paper_study(margin=0.05), title="A study")
    write_files(replace(report_context, item_labels={"sdh": "<b>Subdural</b>"}), tmp_path, ["report.html"])
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".report-plot .plot-container")).to_have_count(17)
    expect(page.locator(".gtitle", has_text="Subdural")).to_have_text("<b>Subdural</b>")
    assert requests == [page.url]

    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.get_by_text("Variance components of AUC")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == PRINTED_WIDTH


def test_a_statistician_amends_the_plan_and_sees_results_without_console_errors(page, study_fixture):
    finish_study(study_fixture, lambda read, item: 1 + (read.position + item.position) % 5)
    console_errors = []
    page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
    page.goto(reverse("analysis:plan", args=[study_fixture.study.id]))
    page.get_by_label("Username").fill(study_fixture.statistician.username)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_label("Non-inferiority margin").fill("0.1")
    page.get_by_label("Reason for the change").fill("It was forgotten")
    page.get_by_role("button", name="Amend the plan").click()
    page.get_by_role("link", name="Results", exact=True).click()
    expect(page.locator("#conclusion")).to_contain_text("changed after launch: margin from none to 0.1")
    expect(page.locator("#image-quality .barlayer .trace")).to_have_count(5)
    with page.expect_download() as download:
        page.get_by_role("link", name="results.csv").click()
    assert download.value.path().read_text().startswith("table,item,arm,subgroup,statistic,value,")
    assert console_errors == []
