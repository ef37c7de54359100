"""The manuscript's Methods. A sentence is written only from a record; anything else is a blank."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from analysis.report import methods
from analysis.report.arm_tables import SHORT_HASH_LENGTH
from analysis.report.context import ReportContext, capitalize_first, decapitalize, get_versions
from analysis.report.elements import NO_VALUE, ReportTable, join_names
from analysis.report.manuscript.draft import Draft, Heading, Topic, format_blank
from analysis.report.manuscript.flow_figure import render_flow_figure
from analysis.report.manuscript.procedure import describe_blinding, describe_displays, describe_schedule
from analysis.report.study_facts import ExpertPanel, StudyFacts, summarize_values
from imaging.modalities import CT, MODALITIES
from readerstudy.common.text import format_count

MAKERS_BY_KIND = {
    "native": "the network",
    "onnx": "the ONNX network",
    "program": "the program",
    "imported": "the model",
}
HIT_RULE = (
    "A mark was a hit if it lay within a lesion's radius. The nearest such lesion took it, and a lesion counted only "
    "its highest-rated mark."
)
# The import keeps only an allow-list of attributes, and NIfTI files have none.
EXPECTED_CT_PARAMETERS = ("Manufacturer", "Tube voltage, kVp", "CTDIvol, mGy", "Kernel", "Slice thickness, mm")


def add_methods(draft: Draft, context: ReportContext) -> None:
    draft.add_heading("Methods", 1)
    for topic, describe in {
        Topic.CASES: _describe_cases,
        Topic.ARMS: _describe_arms,
        Topic.READERS: _describe_readers,
        Topic.PROCEDURE: _describe_procedure,
        Topic.REFERENCE_STANDARD: _describe_reference_standard,
        Topic.PLAN: _describe_plan,
        Topic.STATISTICS: _describe_statistics,
    }.items():
        paragraphs = describe(draft, context)
        if first_paragraph := next(paragraphs, ""):
            draft.add_heading(topic)
            draft.locations[topic] = f"Methods, “{topic}”"
            draft.add_paragraph(first_paragraph)
            for paragraph in paragraphs:
                draft.add_paragraph(paragraph)


def describe_design(context: ReportContext) -> str:
    dataset, facts = context.dataset, context.facts
    modality = f" in {decapitalize(MODALITIES[facts.modality].label)}" if facts and facts.modality in MODALITIES else ""
    arm_names = join_names([context.arm_labels.get(arm, arm) for arm in dataset.arms])
    reader_count = len(dataset.ratings.readers)
    return (
        f"This was a {'multi-reader, multi-case' if reader_count > 1 else 'reader'} study{modality}"
        f" with {format_count(reader_count, 'reader')}, {format_count(len(dataset.ratings.cases), 'case')} and "
        f"{format_count(len(dataset.arms), 'arm')} ({arm_names})."
    )


def _describe_cases(draft: Draft, context: ReportContext) -> Iterator[str]:
    facts = context.facts
    sentences = [
        describe_design(context),
        format_blank("prospective or retrospective; ethics approval and consent"),
        format_blank("sites, dates and eligibility criteria; whether the cases were consecutive, random or chosen"),
    ]
    if not facts or not facts.flow:
        yield " ".join([*sentences, format_blank("the flow of cases, with each exclusion")])
        return
    figure_name = draft.locations[Topic.FLOW] = draft.add_exhibit(
        render_flow_figure(facts.flow, len(context.dataset.ratings.cases), draft.notice)
    )
    first_stage = facts.flow[0]
    sentences.append(
        f"{figure_name} shows the flow from the {first_stage.count:,} {first_stage.title.lower()} to the analysis."
    )
    draft.locations[Topic.DEIDENTIFICATION] = f"Methods, “{Topic.CASES}”"
    if intervals := facts.scan_intervals:
        draft.locations[Topic.SCAN_INTERVAL] = f"Methods, “{Topic.CASES}”"
        sentences.append(
            f"The median interval between a case's original and reference scans was {intervals.format_text('days')}, "
            f"in the {format_count(intervals.count, 'case')} with both dates."
        )
    sentences.append(
        "At import, the software kept the pixels, age, sex and an allow-list of acquisition attributes, and gave each "
        "case a label in place of its identifiers."
    )
    yield " ".join(sentences)


def _build_acquisition_table(facts: StudyFacts) -> ReportTable:
    acquisitions = facts.acquisitions
    table = ReportTable(
        "Acquisition",
        "Acquisition and reconstruction",
        ["Parameter", *(acquisition.name for acquisition in acquisitions)],
        "Numbers are medians over the imported series, with the range where they vary. A series whose dose varies "
        f"between slices enters with its mean. {NO_VALUE} means that the files did not record it.",
        label_columns=1 + len(acquisitions),
    )
    table.add_row("Series", *(f"{acquisition.series_count:,}" for acquisition in acquisitions))
    table.add_row("Scanner model", *[format_blank("model")] * len(acquisitions))
    expected_labels = EXPECTED_CT_PARAMETERS if facts.modality == CT.code else ()
    for label in dict.fromkeys([*expected_labels, *(label for entry in acquisitions for label in entry.values)]):
        table.add_row(label, *(acquisition.values.get(label, NO_VALUE) for acquisition in acquisitions))
    return table


def _describe_source(context: ReportContext, source: dict[str, str]) -> str:
    arm, input_arm = context.name_arm(source["arm"]), context.name_arm(source["input_arm"])
    subject = f"In {format_count(int(source['cases']), 'case')}, {arm} was made from {input_arm}"
    if source["kind"] == "simulator":
        return f"{subject} by simulating motion ({source['settings']})."
    details = [
        source["version"] and f"version {source['version']}",
        source["sha256"] and f"SHA-256 {source['sha256'][:SHORT_HASH_LENGTH]}",
        source["settings"],
    ]
    detail_text = f" ({'; '.join(filter(None, details))})" if any(details) else ""
    suffix = ", as declared; the images were made outside the study software" if source["kind"] == "imported" else ""
    return f"{subject} by {MAKERS_BY_KIND.get(source['kind'], 'the model')} “{source['model']}”{detail_text}{suffix}."


def _describe_arms(draft: Draft, context: ReportContext) -> Iterator[str]:
    facts, sources, sentences = context.facts, context.analysis.arm_sources, []
    if facts and facts.acquisitions:
        table_name = draft.locations[Topic.ACQUISITION] = draft.add_exhibit(_build_acquisition_table(facts))
        sentences.append(f"{table_name} gives the acquisition parameters of the imported scans.")
    else:
        sentences.append(format_blank("scanners and acquisition parameters"))
    sentences += [_describe_source(context, dict(source)) for source in sources]
    described_arms = {source["arm"] for source in sources}
    for arm in facts.arms if facts else ():
        if arm.overlay:
            images = f"the images of {context.name_arm(arm.images_from)}" if arm.images_from else "its images"
            sentences.append(f"{capitalize_first(context.name_arm(arm.key))} showed {images} with an overlay.")
            sentences.append(format_blank("the software that made the overlay, its version and its threshold"))
            described_arms.add(arm.key)
    if any(source["kind"] != "simulator" for source in sources):
        draft.locations[Topic.MODEL] = f"Methods, “{Topic.ARMS}”"
        sentences.append(format_blank("each model's architecture, training data and training, from its model card"))
    if other_arms := [context.name_arm(arm) for arm in context.dataset.arms if arm not in described_arms]:
        sentences.append(format_blank(f"how the images of {join_names(other_arms)} were obtained"))
    yield " ".join(sentences)


def _describe_readers(draft: Draft, context: ReportContext) -> Iterator[str]:
    facts = context.facts
    sentences = [f"The scores of {format_count(len(context.dataset.ratings.readers), 'reader')} were analysed."]
    if not facts:
        yield " ".join([*sentences, format_blank("the readers' specialities, experience and training")])
        return
    readers = facts.readers

    def describe_missing(known_count: int, subject: str) -> list[str]:
        missing_count = len(readers) - known_count
        return [format_blank(f"{subject} of {format_count(missing_count, 'reader')}")] if missing_count else []

    for subject, values in {
        "speciality": [reader.speciality for reader in readers],
        "site": [reader.site for reader in readers],
    }.items():
        if counts := Counter(filter(None, values)):
            entries = [f"{value} (n = {count})" for value, count in counts.most_common()]
            sentences.append(f"By {subject}, they were from {join_names(entries)}.")
        sentences += describe_missing(counts.total(), f"the {subject}")
    years = [reader.experience_years for reader in readers if reader.experience_years is not None]
    if experience := summarize_values(years):
        sentences.append(f"Their median experience was {experience.format_text('years')}.")
    sentences += describe_missing(len(years), "the years of experience")
    if withdrawn_count := sum(reader.is_withdrawn for reader in readers):
        sentences.append(f"The analysis kept the scores of {format_count(withdrawn_count, 'withdrawn reader')}.")
    if facts.unanalysed_reader_count:
        sentences.append(f"No scores of {format_count(facts.unanalysed_reader_count, 'further reader')} were analysed.")
        sentences.append(format_blank("why"))
    if facts.practice_case_count:
        sentences.append(
            f"Each reader began with {format_count(facts.practice_case_count, 'practice case')}, outside the analysis."
        )
    yield " ".join(sentences)


def _build_criteria_table(facts: StudyFacts) -> ReportTable:
    table = ReportTable("Criteria", "Scoring criteria", ["Item", "Purpose", "Answers"], label_columns=3)
    for (purpose, criteria, guidance), items in groupby(facts.items, attrgetter("purpose", "criteria", "guidance")):
        table.add_row("; ".join(item.label for item in items), purpose, ". ".join(filter(None, [criteria, guidance])))
    return table


def _describe_procedure(draft: Draft, context: ReportContext) -> Iterator[str]:
    facts = context.facts
    if not facts:
        yield format_blank("randomisation, blinding, washout, displays and scoring criteria")
        return
    draft.locations[Topic.BLINDING] = f"Methods, “{Topic.PROCEDURE}”"
    yield " ".join(describe_schedule(context, facts))
    yield " ".join(describe_blinding(context, facts))
    sentences = list(describe_displays(facts))
    if facts.items:
        sentences.append(f"{draft.add_exhibit(_build_criteria_table(facts))} gives the scoring criteria.")
    if facts.instructions:
        sentences.append("The supplement has the instructions for readers.")
        draft.supplement += [Heading("Instructions for readers"), *filter(str.strip, facts.instructions.splitlines())]
    yield " ".join(sentences)


def _describe_expert_panel(panel: ExpertPanel) -> Iterator[str]:
    yield (
        f"{format_count(panel.expert_count, 'expert')} assessed the cases, and the software showed an expert no "
        "answers of the readers or of another expert."
    )
    outcomes = [f"{count:,} {status}" for status, count in panel.counts_by_status.items()]
    yield f"Counted by case and item, the experts' verdicts in the reference standard were: {join_names(outcomes)}."
    if panel.other_truth_count:
        yield format_blank(f"the source of {format_count(panel.other_truth_count, 'further truth value')}")
    yield format_blank("the experts' qualifications, and what else they knew")


def _describe_reference_standard(draft: Draft, context: ReportContext) -> Iterator[str]:
    dataset, panel = context.dataset, context.facts.expert_panel if context.facts else None
    sentences = list(methods.describe_reference_standard(context))
    if any(map(dataset.has_external_truth, dataset.lesion_items)) or dataset.ratings.marks:
        if panel:
            draft.locations[Topic.EXPERTS] = f"Methods, “{Topic.REFERENCE_STANDARD}”"
            sentences += _describe_expert_panel(panel)
        else:
            sentences.append(format_blank("how and by whom the truth was established, and what they knew"))
    if dataset.ratings.marks:
        sentences.append(HIT_RULE if context.facts else format_blank("when a mark counted as a hit"))
    if sentences:
        yield " ".join([*sentences, format_blank("why this standard was chosen")])


def _describe_plan(draft: Draft, context: ReportContext) -> Iterator[str]:
    facts = context.facts
    if not facts or not facts.plan_frozen_date:
        sentences = [format_blank("whether the analysis was specified before the reading, and any later change")]
    else:
        suffix = "" if facts.amendments else ", and was not amended"
        sentences = [f"The analysis plan was frozen on {facts.plan_frozen_date}, before the first read{suffix}."]
        sentences += [
            f"It was amended on {amendment.date}, "
            f"{'after results' if amendment.is_after_results else 'before any result'} had been seen: "
            f"{amendment.changes} (reason: “{amendment.reason}”)."
            for amendment in facts.amendments
        ]
    yield " ".join([*sentences, format_blank("the intended sample size, and how it was determined")])


def _describe_statistics(draft: Draft, context: ReportContext) -> Iterator[str]:
    reference_paragraph = " ".join(methods.describe_reference_standard(context))
    *paragraphs, last_paragraph = [text for text in methods.describe_methods(context) if text != reference_paragraph]
    yield from paragraphs
    libraries = [f"{name} {version}" for name, version in get_versions().items() if name != "readerstudy"]
    yield f"{last_paragraph} It ran on {join_names(libraries)}."
