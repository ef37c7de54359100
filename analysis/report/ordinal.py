"""The report's visual grading curves and areas, and the odds ratios of the ordinal model."""

from collections.abc import Iterator
from functools import partial

from analysis.report.context import ReportContext
from analysis.report.curves import build_curve_panel
from analysis.report.elements import Figure, ReportTable, format_number
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.registry import VISUAL_GRADING
from analysis.stats.visual_grading import compute_grading_curve


def build_ordinal_tables(context: ReportContext) -> Iterator[ReportTable]:
    dataset, alpha = context.dataset, context.plan.alpha
    for pair in dataset.pairs:
        first, second = map(context.name_arm, pair)
        table = ReportTable(
            "Ordinal scores",
            context.format_title("Visual grading and ordinal regression", pair),
            ["Item", "Cases", "Area", "p", "Holm p", "Odds ratio", "Reader SD", "Case SD"],
            f"Estimate ({context.ci_label}). An area above 0.5, or an odds ratio above 1, means higher scores in "
            f"{second} than in {first}. The p-values test the area, and allow for readers and cases that differ in "
            "how an arm suits them. The model does not, so its intervals can be too narrow."
            + context.describe_direction(dataset.quality_items),
            spans=[("", 2), ("Visual grading", 3), ("Cumulative-logit mixed model", 3)],
        )
        for item in dataset.quality_items:
            get_grading_row, get_model_row = (
                partial(context.results.get, name, item, build_comparison_key(*pair))
                for name in ("visual_grading", "ordinal")
            )
            table.add_row(
                context.get_label(item),
                table.format_n(get_grading_row("area")),
                table.format_estimate(get_grading_row("area")),
                *(table.format_p(get_grading_row(name), alpha) for name in ("p_or", "p_or_holm")),
                table.format_estimate(get_model_row("odds_ratio"), 2),
                *(table.format_value(get_model_row(name), 2) for name in ("sd_reader", "sd_case")),
            )
        yield table


def build_grading_figures(context: ReportContext) -> Iterator[Figure]:
    """Yield the curves of every arm that is compared with the baseline, in one panel for each item."""
    dataset, panels = context.dataset, []
    pairs = [pair for pair in dataset.pairs if pair[0] == dataset.pairs[0][0]]
    for item in dataset.quality_items:
        curves = {}
        for pair in pairs:
            get_area = partial(context.results.get, "visual_grading", item, build_comparison_key(*pair), "area")
            if (area := get_area()) and area.estimate.is_known:
                reader_mask = [bool(get_area(f"reader={reader}")) for reader in dataset.ratings.readers]
                first_scores, second_scores = dataset.get_scores([item], pair)[:, :, 0][:, reader_mask]
                name = f"{context.get_arm_heading(pair[1])} {format_number(area.value)}"
                curves[name] = compute_grading_curve(first_scores, second_scores)
        if curves:
            x_title = context.get_arm_heading(pairs[0][0])
            y_title = context.get_arm_heading(pairs[0][1]) if len(pairs) == 1 else "Other arm"
            panels.append(
                build_curve_panel(
                    curves, title=context.get_label(item), x_title=x_title, y_title=y_title, has_diagonal=True
                )
            )
    if panels:
        caption = (
            "The fraction of one arm's reads that reach a score, against the other's; means over readers, with the "
            f"{VISUAL_GRADING.label}. The diagonal is no difference.{context.describe_direction(dataset.quality_items)}"
        )
        yield Figure("Visual grading curves", caption, panels, square=True)


def describe_ordinal_methods(context: ReportContext) -> Iterator[str]:
    if context.dataset.pairs and context.dataset.quality_items:
        yield (
            "Quality scores were also analysed by their order alone. The area under each reader's visual grading "
            "curve (Båth and Månsson, 2007) was tested against 0.5 by the Obuchowski-Rockette method, with a negative "
            "reader variance taken as zero. Odds ratios came from a cumulative-logit model of all arms with crossed "
            f"random intercepts for reader and {context.dataset.unit_name} (Laplace approximation), as description."
        )
