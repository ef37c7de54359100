"""The Methods' sentences on randomisation, washout, blinding and displays."""

from collections.abc import Iterator

from analysis.report.context import ReportContext, capitalize_first
from analysis.report.elements import join_names
from analysis.report.manuscript.draft import format_blank
from analysis.report.study_facts import StudyFacts
from readerstudy.common.text import format_count

# By `Study.Grid` value.
GRID_SENTENCES = {
    "fit": "A case's arms were shown on one voxel grid, and were resampled to it where their grids differed.",
    "paper": "A case's arms were shown on one grid of 256×256×50 voxels of 1×1×2.5 mm.",
    "native": "Each arm was shown on its own voxel grid, without resampling, which may have told the arms apart.",
}


def describe_schedule(context: ReportContext, facts: StudyFacts) -> Iterator[str]:
    if facts.group_count > 1:
        yield (
            f"The design was split-plot: the cases were divided at random into {facts.group_count} groups, each with "
            "its own readers."
        )
    else:
        yield "The design was fully crossed: every reader was assigned every case in every arm."
    sequential_arms = [context.name_arm(arm.key) for arm in facts.arms if arm.overlay == "sequential"]
    if facts.has_single_reads and len(facts.arms) - len(sequential_arms) > 1:
        yield (
            "Each reader passed through the cases several times, and a seeded Latin square decided the arm in which "
            "a case was shown in each pass, so that every session mixed the arms."
        )
    if sequential_arms:
        yield (
            f"The read in {join_names(sequential_arms)} came straight after the unaided read, whose answers were "
            "locked before the overlay was shown."
        )
    if compared_arms := [context.name_arm(arm.key) for arm in facts.arms if arm.side_by_side]:
        prefix = "In a final pass, " if facts.has_single_reads else ""
        yield capitalize_first(
            f"{prefix}{join_names(compared_arms)} were shown side by side, in balanced random positions."
        )
    yield "The order of cases within a session was random, and drawn anew for each reader."
    if facts.repeat_percent and facts.has_single_reads:
        yield f"Unannounced, {facts.repeat_percent}% of the cases were scheduled a second time in one arm."
    if (counts := facts.session_counts) and counts.maximum > 1:
        yield f"A reader's schedule had {counts.format_text('sessions')}."
    if dates := facts.reading_dates:
        yield f"Reading took place {'from' if len(dates) > 1 else 'on'} {' to '.join(dates)}."
    yield from _describe_washout(facts)


def _describe_washout(facts: StudyFacts) -> Iterator[str]:
    if not facts.washout:
        if facts.reading_dates:
            yield "No reader saw a patient in more than one session."
        return
    if facts.planned_washout_days:
        yield f"The planned washout was at least {format_count(facts.planned_washout_days, 'day')}."
    else:
        yield "No washout was required."
    yield (
        "The median time from a reader's last view of a patient to the first view in a later session was "
        f"{facts.washout.format_text('days')}, over {format_count(facts.washout.count, 'interval')}."
    )


def describe_blinding(context: ReportContext, facts: StudyFacts) -> Iterator[str]:
    aided_arms = [context.name_arm(arm.key) for arm in facts.arms if arm.overlay]
    if aided_arms:
        yield f"Readers could not be blinded to {join_names(aided_arms)}, which showed an overlay."
    if len(facts.arms) - len(aided_arms) > 1:
        yield f"The software did not tell readers the arm of {'any other' if aided_arms else 'an'} image."
    yield "The software showed readers no image headers, no truth labels and no other reader's answers."
    if facts.history_case_count:
        yield f"A clinical history was shown for {format_count(facts.history_case_count, 'case')}."
    else:
        yield "It showed no clinical history."


def describe_displays(facts: StudyFacts) -> Iterator[str]:
    yield "Readers viewed and scored the images in a web browser."
    if facts.grid in GRID_SENTENCES:
        yield GRID_SENTENCES[facts.grid]
    for name, windows in facts.windows_by_series_type.items():
        scope = f" of the series “{name}”" if len(facts.windows_by_series_type) > 1 else ""
        noun = "window presets{} were" if len(windows) > 1 else "window preset{} was"
        yield f"The {noun.format(scope)} {join_names(windows)}."
    if widths := facts.image_widths:
        yield f"The median width of the image on the display was {widths.format_text('pixels', 0)}."
    yield format_blank("the monitors, their calibration and the ambient light")
