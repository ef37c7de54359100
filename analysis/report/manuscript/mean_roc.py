"""The readers' mean ROC curve, whose area is the AUC of the multi-reader analysis."""

from collections.abc import Iterator

from analysis.report.context import ReportContext
from analysis.report.curves import build_curve_panel
from analysis.report.elements import Figure, format_number
from analysis.stats.curves import average_curves, compute_operating_points
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.endpoints.registry import AUC
from analysis.stats.rows.inference import build_model

PANEL_SIZE = {"width": 420, "height": 410}


def build_mean_roc_figures(context: ReportContext) -> Iterator[Figure]:
    dataset, item = context.dataset, context.plan.primary_item or ""
    is_detection = context.plan.primary_endpoint.item_roles == (ItemRole.LESION,)
    if not (is_detection and item in dataset.lesion_sets and dataset.test_arms):
        return
    reader_mask, curves = build_model(dataset, AUC, item).accuracy.reader_mask, {}
    truth = dataset.get_truth(dataset.lesion_sets[item]).ravel()
    for arm, scores in zip(dataset.test_arms, dataset.get_endpoint_scores(item, dataset.test_arms), strict=True):
        row = context.results.get(AUC.table, item, arm, AUC.key)
        if row and row.estimate.is_known:
            name = f"{context.get_arm_heading(arm)}, AUC {format_number(row.value)}"
            reader_scores = scores[reader_mask].reshape(-1, len(truth))
            curves[name] = average_curves(
                [compute_operating_points(entry[truth == 0], entry[truth == 1]) for entry in reader_scores]
            )
    if curves:
        panel = build_curve_panel(curves, title="", x_title="1 − specificity", y_title="Sensitivity", has_diagonal=True)
        panel["layout"] |= PANEL_SIZE
        caption = "The readers' empirical curves are averaged at each specificity, so the area is their mean AUC."
        yield Figure(f"Mean ROC curves{context.format_items([item])}", caption, [panel])
