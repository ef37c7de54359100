"""The report's Methods section, generated from the resolved plan, and its reproducibility record."""

from collections.abc import Iterator

from analysis.report.context import ReportContext, capitalize_first, get_versions
from analysis.report.elements import ReportTable, join_names
from analysis.report.ordinal import describe_ordinal_methods
from analysis.stats.endpoints.agreement import AgreementEndpoint
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.plan import ALL_LESIONS
from readerstudy.common.text import format_count

MAX_LISTED_NAMES = 6


def describe_methods(context: ReportContext) -> list[str]:
    return [
        text
        for describe in (
            _describe_design,
            describe_reference_standard,
            _describe_inference,
            _describe_median_analyses,
            describe_ordinal_methods,
            _describe_arm_agreement,
            _describe_other_analyses,
        )
        if (text := " ".join(describe(context)))
    ]


def describe_input(context: ReportContext) -> str:
    """Summarize the parsed cases, readers, arms and items, so that a misassigned column is easy to notice."""
    ratings = context.dataset.ratings
    axes = {
        "reader": ratings.readers,
        "arm": ratings.arms,
        "item": (*ratings.items, *ratings.preferences, *ratings.marks),
    }
    parts = [_describe_cases(context)]
    for noun, names in axes.items():
        displayed_names = [*names[:MAX_LISTED_NAMES], "..."] if len(names) > MAX_LISTED_NAMES else names
        parts.append(f"{format_count(len(names), noun)} ({', '.join(displayed_names)})")
    return f"Read {join_names(parts)}."


def _describe_cases(context: ReportContext) -> str:
    dataset = context.dataset
    patients = f" of {format_count(dataset.patients.max() + 1, 'patient')}" if dataset.has_shared_patients else ""
    return format_count(len(dataset.ratings.cases), "case") + patients


def _describe_design(context: ReportContext) -> Iterator[str]:
    dataset, plan, ratings = context.dataset, context.plan, context.dataset.ratings
    item_count = len(ratings.items) + len(ratings.preferences) + len(ratings.marks)
    arm_names = [context.arm_labels.get(arm, arm) for arm in dataset.arms]
    yield (
        f"{format_count(len(ratings.readers), 'reader')} scored {format_count(item_count, 'item')} on "
        f"{_describe_cases(context)} in {format_count(len(dataset.arms), 'arm')} "
        f"({join_names(arm_names)})."
    )
    if dataset.has_shared_patients:
        yield (
            "The patient was the unit of every test and interval: jackknife, bootstrap and clustered errors took all "
            "of a patient's cases together, the Wilcoxon test took their mean difference and McNemar's test their net "
            "change, and Wilson intervals, ICCs and kappas took the effective sample size."
        )
    for role_items in (dataset.quality_items, dataset.lesion_items):
        if sentence := context.describe_direction(role_items):
            yield sentence.strip()
    for item, thresholds in dataset.own_thresholds.items():
        low, high = (plan.item_scales or {})[item]
        yield (
            f"{context.get_label(item)} has its own scale, {low:g} to {high:g}, on which {thresholds['present']:g} and "
            f"{thresholds['absent']:g} took the place of {plan.present:g} and {plan.absent:g} below, and agreement was "
            f"within {thresholds['tolerance']:g}."
        )
    completed_row, missing_row = (
        context.results.get("design", "all", "all", statistic) for statistic in ("reads", "reads_missing")
    )
    if completed_row and missing_row and completed_row.value and missing_row.value:
        yield (
            "Not every reader read every case in every arm: there were "
            f"{completed_row.value:,.0f} of the {completed_row.value + missing_row.value:,.0f} possible reads."
        )


def describe_reference_standard(context: ReportContext) -> Iterator[str]:
    dataset, plan = context.dataset, context.plan
    if external_truth_items := [item for item in dataset.lesion_items if dataset.has_external_truth(item)]:
        yield f"The truth{context.format_items(external_truth_items)} was given from outside the reads."
    if dataset.reference and (
        reference_items := [item for item in dataset.lesion_items if item not in external_truth_items]
    ):
        yield (
            f"A lesion was taken as truly present where the readers' median in {context.name_arm(dataset.reference)} "
            f"was {plan.present:g} or more{context.format_items(reference_items) if external_truth_items else ''}."
        )


def _describe_inference(context: ReportContext) -> Iterator[str]:
    dataset, plan = context.dataset, context.plan
    if not (dataset.pairs and plan.endpoint and plan.primary_item):
        return
    if is_agreement := isinstance(plan.primary_endpoint, AgreementEndpoint):
        margin_clause = (
            f", whose {context.ci_label} was compared with a margin of {plan.margin:g}" if plan.margin else ""
        )
        yield f"The primary endpoint was {context.primary_endpoint_label}{margin_clause}."
    else:
        candidate = "each candidate" if dataset.is_family_primary else context.name_arm(dataset.pairs[0][1])
        yield (
            f"The primary endpoint was the readers' mean {context.primary_endpoint_label.removeprefix('mean ')}, "
            f"{candidate} minus {context.name_arm(dataset.pairs[0][0])}."
        )
    if ALL_LESIONS in dataset.lesion_sets:
        yield "For all lesions, each reader's scores of every lesion in every case were pooled into one figure."
    covariance = "DeLong covariances for AUC and otherwise jackknife" if plan.covariance == "delong" else "jackknife"
    yield (
        "Arms were compared on all single reads by the Obuchowski-Rockette method with "
        + ("Hillis's degrees of freedom" if plan.readers == "random" else "a normal test")
        + f", with readers {plan.readers} and cases {plan.cases}"
        + (f", and {covariance} covariances over whole {dataset.unit_name}s" if plan.cases == "random" else "")
        + f"; tests were two-sided at {plan.alpha:g}."
    )
    if len(dataset.pairs) > 1:
        error = "the error pooled over all" if plan.comparison_endpoint.pools_error else "its own error"
        yield f"Each pair of arms was tested against {error}, with no adjustment for their number."
    if dataset.candidate_pairs:
        yield (
            "Each candidate was also compared with the baseline on that pair's own error, with Holm's adjustment and "
            "Bonferroni intervals over the candidates."
        )
    if dataset.lesion_items or dataset.mark_items:
        yield "One arm's AUC or rate had a logit interval, with a negative reader variance taken as zero."
    endpoints = [endpoint for endpoint in dataset.endpoints if plan.get_items(endpoint.item_role)]
    clauses = dict.fromkeys(filter(None, (endpoint.describe_estimator(plan.cut) for endpoint in endpoints)))
    if clauses:
        yield f"{capitalize_first('; '.join(clauses))}."
    if plan.margin and not is_agreement:
        limit, side = ("lower", "above −") if dataset.get_sign(plan.primary_item) > 0 else ("upper", "below +")
        candidate_count = len(dataset.candidate_pairs) if dataset.is_family_primary else 1
        interval = f"simultaneous {context.ci_label}" if candidate_count > 1 else context.ci_label
        yield (
            f"Non-inferiority required the {limit} limit of the {interval} to lie {side}{plan.margin:g} "
            f"(one-sided at {plan.alpha / 2 / candidate_count:.3g})."
        )
    intervals = "their intervals" if dataset.candidate_pairs else "intervals"
    yield f"Holm's method adjusted p-values over the items of each table; {intervals} were not adjusted."
    if plan.subgroups:
        names = [name.replace("_", " ") for name in plan.subgroups]
        yield f"Subgroups by {join_names(names)} were described without adjustment."


def _describe_arm_agreement(context: ReportContext) -> Iterator[str]:
    dataset, plan = context.dataset, context.plan
    if dataset.pairs and dataset.scored_items:
        yield (
            "Interchangeability was the agreement of two readers in the baseline arm minus that of two readers in "
            f"different arms (Obuchowski, 2014), with an expanded percentile interval from {plan.draws:,} bootstrap "
            f"draws of {dataset.unit_name}s. Kappa between arms was computed for each reader and averaged."
        )
    if dataset.pairs and dataset.continuous_items:
        yield (
            "Bland-Altman limits of agreement took the variance of a difference as the sum of its case, reader and "
            "error components."
        )
    if dataset.pairs and plan.get_items(ItemRole.LESION) and plan.cut is not None:
        yield "A change of decision was one reader's two reads of a finding on opposite sides of the cutoff."
    if dataset.reader_groups:
        yield "Groups of readers were described without adjustment."


def _describe_median_analyses(context: ReportContext) -> Iterator[str]:
    dataset, plan = context.dataset, context.plan
    if not dataset.pairs or not (dataset.quality_items or dataset.lesion_items):
        return
    yield "The other tables used each case's median over its available reads, and cases complete in the arms compared."
    if plan.unit == "read":
        yield (
            "Those of image quality and lesion detectability instead pooled single reads as if independent, as "
            "description and not as inference."
        )
    if dataset.quality_items:
        yield (
            "Quality was compared by the one-sided Wilcoxon signed-rank test (zeros dropped, tie-corrected normal "
            "approximation, no continuity correction; also exactly where fewer than 20 pairs differed)."
        )
        if not all(map(dataset.is_directed, dataset.pairs)):
            yield "It was two-sided for pairs that hold neither a named baseline nor a named candidate."
    if dataset.lesion_items and dataset.reference and plan.tolerance is not None:
        yield f"Agreement, a median within {plan.tolerance:g} of the reference, was compared by McNemar's exact test."
    if dataset.lesion_items:
        yield (
            f"AUC intervals and ROC bands were percentiles of {plan.draws:,} bootstrap draws (seed {plan.seed}), "
            "and AUCs were compared by DeLong's test."
        )
    if len(dataset.lesion_items) > 1 and plan.unit == "case":
        yield f"For all lesions, whole {dataset.unit_name}s were drawn, with Obuchowski's test for clustered data."
    if dataset.lesion_items and plan.present is not None and plan.absent is not None:
        yield (
            f"The net reclassification index (NRI) took {plan.present:g} or more as present and {plan.absent:g} or "
            "less as absent, over all truly present and truly absent findings, with a Wald interval "
            "(with Bonett and Price's standard error where fewer than 10 findings changed)."
        )


def _describe_other_analyses(context: ReportContext) -> Iterator[str]:
    ratings = context.dataset.ratings
    if ratings.preferences:
        yield (
            "Side by side, the share of answers for one arm minus that for the other was tested against zero by the "
            f"Obuchowski-Rockette method, with readers {context.plan.readers} and cases {context.plan.cases}."
        )
    if ratings.items:
        yield "Agreement among readers was measured by ICC(2,1), Fleiss's kappa and weighted kappa."
    if ratings.repeats is not None:
        yield "Repeat reads served only to measure each reader's agreement with themselves."
    if ratings.items and (ratings.session is not None or ratings.position is not None):
        yield (
            "Drift was estimated by least squares, with effects for case and for reader in arm, clustered by "
            f"{context.dataset.unit_name}."
        )
    yield f"The software was readerstudy {get_versions()['readerstudy']}."


def build_record_tables(context: ReportContext) -> Iterator[ReportTable]:
    history = ReportTable(
        "History", "History: the plan, exclusions and looks before reading ended", ["When", "What"], label_columns=2
    )
    for timestamp, description in context.history:
        history.add_row(timestamp, description)
    yield history
    table = ReportTable("Record", "This run", ["", ""], label_columns=2)
    if context.run_label:
        table.add_row("Run", context.run_label)
    if context.ratings_file_sha256:
        table.add_row("Ratings file, SHA-256", context.ratings_file_sha256)
    table.add_row("Fingerprint of the analysed data", context.analysis.ratings_hash)
    table.add_row("Versions", ", ".join(f"{name} {version}" for name, version in get_versions().items()))
    settings = context.plan.to_dict()
    texts = {name.replace("_", " "): context.describe_setting(name, value) for name, value in settings.items()}
    table.add_row("Plan", "; ".join(f"{name}: {text}" for name, text in texts.items()))
    yield table
