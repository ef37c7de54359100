"""The items of STARD 2015 and CLAIM 2024 by number, each with where the manuscript answers it."""

from collections.abc import Iterator
from dataclasses import dataclass

from analysis.report.elements import ReportTable
from analysis.report.manuscript.draft import Draft, Topic, format_blank


@dataclass(frozen=True)
class ChecklistItem:
    """`topics` answer the item as far as the records do. `remainder` is what the authors must add even so."""

    number: str
    subject: str
    topics: tuple[Topic, ...] = ()
    remainder: str = ""


STARD_ITEMS = (
    ChecklistItem("1", "Title or abstract names a measure of accuracy"),
    ChecklistItem("2", "Structured abstract"),
    ChecklistItem("3", "Background, and the test's intended use"),
    ChecklistItem("4", "Aims and hypotheses"),
    ChecklistItem("5", "Prospective or retrospective"),
    ChecklistItem("6", "Who was eligible"),
    ChecklistItem("7", "How candidates were found"),
    ChecklistItem("8", "Setting, location and dates"),
    ChecklistItem("9", "Consecutive, random or convenience sample"),
    ChecklistItem("10a", "The index test", (Topic.BLINDING, Topic.ACQUISITION, Topic.MODEL), "the blanks there"),
    ChecklistItem("10b", "The reference standard", (Topic.REFERENCE_STANDARD,), "the blanks there"),
    ChecklistItem("11", "Why that reference standard"),
    ChecklistItem("12a", "Cutoffs of the index test", (Topic.STATISTICS, Topic.PLAN), "their rationale"),
    ChecklistItem("12b", "Cutoffs of the reference standard", (Topic.REFERENCE_STANDARD,), "their rationale"),
    ChecklistItem("13a", "What the index test's readers knew", (Topic.BLINDING,)),
    ChecklistItem("13b", "What the reference standard's assessors knew", (Topic.EXPERTS,), "what else they knew"),
    ChecklistItem("14", "How accuracy was estimated and compared", (Topic.STATISTICS,)),
    ChecklistItem("15", "Indeterminate results", (Topic.STATISTICS,), "any case that could not be read"),
    ChecklistItem("16", "Missing results", (Topic.STATISTICS, Topic.READ_COUNTS)),
    ChecklistItem("17", "Analyses of variation in accuracy", (Topic.SUBGROUPS,), "which were planned"),
    ChecklistItem("18", "Planned sample size"),
    ChecklistItem("19", "Flow diagram", (Topic.FLOW,)),
    ChecklistItem("20", "The participants' characteristics", (Topic.PATIENTS,), "any that it lacks"),
    ChecklistItem("21a", "Severity among those with the condition"),
    ChecklistItem("21b", "Other diagnoses among those without it"),
    ChecklistItem("22", "Time and treatment between test and reference", (Topic.SCAN_INTERVAL,), "any treatment"),
    ChecklistItem("23", "Test results against the reference standard", (Topic.DECISIONS,)),
    ChecklistItem("24", "Accuracy with its precision", (Topic.ACCURACY,)),
    ChecklistItem("25", "Adverse events"),
    ChecklistItem("26", "Limitations"),
    ChecklistItem("27", "Meaning for practice"),
    ChecklistItem("28", "Registration"),
    ChecklistItem("29", "Where to find the protocol"),
    ChecklistItem("30", "Funding, and the funders' role"),
)
CLAIM_ITEMS = (
    ChecklistItem("1", "Title or abstract names the kind of AI"),
    ChecklistItem("2", "Summary"),
    ChecklistItem("3", "Background, and the AI's intended use"),
    ChecklistItem("4", "Aims and hypotheses"),
    ChecklistItem("5", "Prospective or retrospective"),
    ChecklistItem("6", "The study's goal"),
    ChecklistItem("7", "Where the data came from"),
    ChecklistItem("8", "Who was included and excluded", (Topic.FLOW,), "the criteria"),
    ChecklistItem("9", "Preprocessing", (Topic.BLINDING,), "the model's own preprocessing"),
    ChecklistItem("10", "Subsets of the data"),
    ChecklistItem("11", "Removal of identifiers", (Topic.DEIDENTIFICATION,), "any step before the import"),
    ChecklistItem("12", "Missing data", (Topic.STATISTICS, Topic.READ_COUNTS)),
    ChecklistItem("13", "Acquisition", (Topic.ACQUISITION,), "scanner models"),
    ChecklistItem("14", "How the reference standard was obtained", (Topic.REFERENCE_STANDARD,), "the blanks there"),
    ChecklistItem("15", "Why that reference standard"),
    ChecklistItem("16", "Who made the reference annotations", (Topic.EXPERTS,), "their qualifications"),
    ChecklistItem("17", "How the test cases were annotated", (Topic.BLINDING, Topic.REFERENCE_STANDARD)),
    ChecklistItem("18", "Variation among and within raters", (Topic.READER_AGREEMENT,)),
    ChecklistItem("19", "Division into training, tuning and test data"),
    ChecklistItem("20", "The level at which those sets are separate"),
    ChecklistItem("21", "Planned sample size"),
    ChecklistItem("22", "The model", (Topic.MODEL,), "its architecture"),
    ChecklistItem("23", "Software", (Topic.STATISTICS,), "the model's software"),
    ChecklistItem("24", "Initial weights"),
    ChecklistItem("25", "Training"),
    ChecklistItem("26", "Choice of the final model"),
    ChecklistItem("27", "Ensembles"),
    ChecklistItem("28", "Measures of performance", (Topic.STATISTICS,)),
    ChecklistItem("29", "Tests and intervals", (Topic.STATISTICS,)),
    ChecklistItem("30", "Robustness and sensitivity analyses", (Topic.SUBGROUPS,), "any others"),
    ChecklistItem("31", "Explainability"),
    ChecklistItem("32", "Evaluation on internal data"),
    ChecklistItem("33", "Testing on external data"),
    ChecklistItem("34", "Trial registration"),
    ChecklistItem("35", "Numbers included and excluded", (Topic.FLOW,)),
    ChecklistItem("36", "The cases' characteristics", (Topic.PATIENTS,), "those of the training data"),
    ChecklistItem("37", "Performance with its uncertainty", (Topic.PRIMARY_RESULT,)),
    ChecklistItem("38", "Diagnostic accuracy with its precision", (Topic.ACCURACY,)),
    ChecklistItem("39", "Analysis of failures", (Topic.CHANGES,), "their causes"),
    ChecklistItem("40", "Limitations"),
    ChecklistItem("41", "Meaning for practice"),
    ChecklistItem("42", "Where to find the protocol"),
    ChecklistItem("43", "Availability of software, model and data"),
    ChecklistItem("44", "Funding, and the funders' role"),
)


def build_checklist_tables(draft: Draft) -> Iterator[ReportTable]:
    caption = "The subjects are paraphrased. Use the checklist's own form where the journal asks for it."
    for name, items in {"STARD 2015": STARD_ITEMS, "CLAIM 2024": CLAIM_ITEMS}.items():
        table = ReportTable(name, f"{name} checklist", ["Item", "Subject", "Reported in"], caption, label_columns=3)
        for item in items:
            location = "; ".join(draft.locations[topic] for topic in item.topics if topic in draft.locations)
            if not location:
                location = format_blank("to complete")
            elif item.remainder:
                location += f" {format_blank(item.remainder)}"
            table.add_row(item.number, item.subject, location)
        yield table
