import io
import re
import zipfile
from dataclasses import replace
from datetime import timedelta

import docx
import numpy as np
import pytest
from django.core.management import call_command
from django.utils import timezone
from PIL import Image

from analysis import plans, runs
from analysis.archive.reading import open_archive
from analysis.report.context import ReportContext
from analysis.report.elements import format_number
from analysis.report.manuscript.bundle import build_draft
from analysis.report.manuscript.draft import Heading, NumberedTable
from analysis.report.manuscript.latex import build_latex_file
from analysis.report.manuscript.result_sentences import convert_to_past_tense
from analysis.report.manuscript.table_layout import TEXT_WIDTH_POINTS, compute_table_layout
from analysis.report.study_facts import ExpertPanel
from analysis.stats import Plan, analyze
from readerstudy.core import audit
from readerstudy.models import AuditEvent, Member, Read, Series, Study
from tests.analysis.studies import analyze_paper_study, build_long_ratings, generate_scores


def get_text(draft, first_heading, next_heading):
    start, end = (draft.body.index(Heading(heading, 1)) for heading in (first_heading, next_heading))
    return " ".join(block for block in draft.body[start:end] if isinstance(block, str))


def get_tables(draft):
    return {
        block.table.title: block.table for block in draft.body + draft.supplement if isinstance(block, NumberedTable)
    }


def get_rows(draft, title):
    return {row[0].text: [cell.text for cell in row[1:]] for row in get_tables(draft)[title].rows}


def build_study_draft(study):
    return build_draft(
        runs.build_manuscript_context(runs.get_or_create_run(study, None, plans.get_current_plan(study)))
    )


def test_the_papers_study_has_results_text_and_figures_that_follow_from_its_results(canvases):
    analysis = analyze_paper_study()
    draft = build_draft(ReportContext(analysis=analysis, title="Portable CT"))
    text = get_text(draft, "Results", "Discussion")
    assert "AUC for all lesions was 0.890 (95% CI 0.862 to 0.912) in the motion arm and 0.892" in text
    values = {abs(value) for row in analysis.results for value in (*row.estimate[:3], row.n) if np.isfinite(value)}
    expected_numbers = {format_number(value, digits) for value in values for digits in (0, 2, 3)}
    expected_numbers |= {f"{format_number(100 * value, 1)}%" for value in values} | {"95%"}
    numbers = re.findall(r"\d(?:[\d,.]*\d)?%?", re.sub(r"(Table|Figure) S?\d+", "", text))
    assert len(numbers) > 100
    assert not set(numbers) - expected_numbers
    assert all(re.search(rf"{name}\b", text) for name in list(draft.labels)[:-2])

    lines = canvases["Mean ROC curves for all lesions"].axes[0].lines[:2]
    expected_areas = [analysis.results.get("mrmc", "all_lesions", arm, "auc").value for arm in ("motion", "corrected")]
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in lines]
    assert areas == pytest.approx(expected_areas, abs=1e-3)
    assert lines[0].get_linestyle() != lines[1].get_linestyle()
    bars = canvases["Quality scores"].axes[0].containers
    assert np.sum([[bar.get_width() for bar in level] for level in bars], axis=0) == pytest.approx(1)
    grey_levels = [np.dot(level[0].get_facecolor()[:3], [0.3, 0.59, 0.11]) for level in bars]
    assert (np.diff(grey_levels) < -0.1).all()
    low, high = canvases["Difference in AUC"].axes[0].collections[0].get_segments()[-1][:, 0]
    expected_row = analysis.results.get("mrmc", "all_lesions", "corrected-motion", "auc_difference")
    assert (low, high) == pytest.approx(expected_row.estimate[1:3])

    # A table of ratings records nothing of the reading.
    assert "[AUTHORS: randomisation, blinding, washout" in get_text(draft, "Methods", "Results")
    assert get_rows(draft, "STARD 2015 checklist")["19"][1] == "[AUTHORS: to complete]"
    assert list(get_rows(draft, "CLAIM 2024 checklist")) == [str(number) for number in range(1, 45)]
    for table in get_tables(draft).values():
        layout = compute_table_layout(table)
        assert sum(layout.widths) == pytest.approx(TEXT_WIDTH_POINTS)
        assert layout.font_size >= 7


def test_the_command_writes_both_formats_with_figures_labels_and_users_text(tmp_path):
    item = "is $x$ & α_字"
    ratings = build_long_ratings(*generate_scores(), item=item).assign(simulated="yes")
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    arguments = [tmp_path / "ratings.csv", "--out", tmp_path, "--also", "manuscript", "--title", r"100% \input{x}--"]
    with pytest.warns(UserWarning, match="missing from font"):
        call_command("analyze", *map(str, arguments), stdout=io.StringIO())
    archive = zipfile.ZipFile(tmp_path / "manuscript.zip")
    assert archive.read("results.csv") == (tmp_path / "results.csv").read_bytes()
    latex, document = archive.read("manuscript.tex").decode(), docx.Document(archive.open("manuscript.docx"))
    figure_paths = re.findall(r"includegraphics\[.*?\]\{(.*?)\}", latex)
    assert len(figure_paths) == len(document.inline_shapes) >= 3
    for path in figure_paths:
        assert archive.read(path).startswith(b"%PDF")
        assert Image.open(archive.open(path.replace(".pdf", ".png"))).info["dpi"] == pytest.approx((300, 300), abs=0.01)
    assert latex.count(r"\begin{longtable}") == len(document.tables)
    labels = set(re.findall(r"\\label\{(\w+)\}", latex))
    assert (
        set(re.findall(r"\\ref\{(\w+)\}", latex)) <= labels == set(document.element.xpath("//w:bookmarkStart/@w:name"))
    )
    assert document.paragraphs[0].text == r"100% \input{x}--"
    assert r"100\% \textbackslash{}input\{x\}-{}-" in latex
    assert r"\fallback{α}{03B1}{\ensuremath{\alpha}}" in latex
    assert document.sections[0].header.paragraphs[0].text.startswith("The scores are simulated")
    assert re.search(r"markright.*The scores are simulated", latex)
    assert all(run.font.highlight_color for entry in document.paragraphs for run in entry.runs if "AUTHORS" in run.text)


def test_the_past_tense_leaves_labels_unchanged():
    analysis = analyze(build_long_ratings(*generate_scores(), item="bleed"), Plan(draws=100), tables=())
    context = ReportContext(analysis=analysis, title="", item_labels={"bleed": "Bleed is present"})
    assert convert_to_past_tense(context, "AUC for bleed is present is higher in this arm.") == (
        "AUC for bleed is present was higher in this arm."
    )


def test_the_methods_give_what_the_study_recorded(finished_study, canvases):
    study, start = finished_study.study, timezone.now() - timedelta(days=100)
    Study.objects.update(simulated=True)
    Member.objects.filter(number=1).update(speciality="Neuroradiology", experience_years=12)
    for number, day in {1: 0, 2: 15, 3: 35}.items():
        Read.objects.filter(session__number=number).update(last_seen_at=start + timedelta(days=day))
    first_opened_read = Read.objects.filter(session__number=2).first()
    audit.record(audit.Action.READ_OPENED, study=study, user=None, read=str(first_opened_read.id))
    AuditEvent.objects.filter(action=audit.Action.READ_OPENED).update(at=start + timedelta(days=14.5))
    Read.objects.update(screen={"width": 900, "height": 900})
    for series, voltage in zip(Series.objects.filter(arm__key="motion"), (100.0, 120.0, 120.0), strict=False):
        series.image["fields"] = {"KVP": voltage, "Manufacturer": "GE"}
        series.save()
    study.refresh_from_db()
    draft = build_study_draft(study)
    text = get_text(draft, "Methods", "Results")
    for expected in (
        "The planned washout was at least 14 days",
        "was 17.5 days (range 14.5 to 20), over 16 intervals",
        "Neuroradiology (n = 1). [AUTHORS: the speciality of 1 reader]",
        "Their median experience was 12 years. [AUTHORS: the years of experience of 1 reader]",
        "on the display was 900 pixels",
        "Brain (level 40, width 80 HU)",
        "before the first read, and was not amended",
    ):
        assert expected in text
    acquisition_rows = get_rows(draft, "Acquisition and reconstruction")
    assert acquisition_rows["Tube voltage, kVp"] == ["120 (range 100 to 120); recorded in 3", "–", "–"]
    assert get_rows(draft, "Scoring criteria")["Overall quality"][1].startswith("1 = poor; 2 = fair")
    assert get_rows(draft, "STARD 2015 checklist")["19"][1] == "Figure 1"
    assert all(canvas.get_supxlabel().startswith("The scores are simulated") for canvas in canvases.values())


def test_an_archive_gives_its_studys_manuscript_with_amendments_and_no_user(exported, canvases):
    with open_archive(exported.path, "study.zip") as archive:
        context = archive.build_report_context()
    latex = build_latex_file(draft := build_draft(context)).decode()
    assert (
        context.facts
        == runs.build_manuscript_context(
            runs.get_or_create_run(exported.study, None, plans.get_current_plan(exported.study))
        ).facts
    )
    assert "after results had been seen: margin from none to 0.1 (reason: “A referee”)" in get_text(
        draft, "Methods", "Results"
    )
    assert "This is not the plan that was set beforehand" in get_text(draft, "Results", "Discussion")
    assert "• Wrong protocol (n\xa0=\xa01)" in [text.get_text() for text in canvases["Flow of cases"].axes[0].texts]
    assert "zq7" not in latex
    facts = replace(context.facts, is_rehearsal=True, expert_panel=ExpertPanel(2, {"agreed": 3, "adjudicated": 1}, 0))
    draft = build_draft(replace(context, facts=facts))
    assert draft.notice.startswith("Rehearsal")
    assert "were: 3 agreed and 1 adjudicated." in get_text(draft, "Methods", "Results")
