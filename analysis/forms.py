from typing import Any

from django import forms

from analysis import case_tables, plans
from analysis.mark_items import get_item_labels
from analysis.report.context import capitalize_first
from analysis.stats import Plan
from analysis.stats.endpoints.base import ItemRole
from analysis.stats.endpoints.registry import AGREEMENT_ENDPOINTS, ENDPOINTS, get_endpoint
from analysis.stats.plan import DEFAULT_CONFIDENCE_ITEM, DEFAULT_SEVERITY_ITEM
from readerstudy.models import Arm, Item, Study
from readerstudy.truth.lesions import select_marks_items

SCOPES = [("random", "Random: generalise to others"), ("fixed", "Fixed: these alone")]
ENDPOINT_CHOICES = [(key, capitalize_first(endpoint.label)) for key, endpoint in ENDPOINTS.items()]


class GroupedForm(forms.Form):
    GROUPS: dict[str, list[str]] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""

    def get_groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        fields_by_title = {
            title: [self[name] for name in names if name in self.fields] for title, names in self.GROUPS.items()
        }
        return [group for group in fields_by_title.items() if group[1]]


class PlanForm(GroupedForm):
    GROUPS = {
        "The question": ["endpoint", "primary_item", "margin", "baseline", "candidate", "comparison", "alpha"],
        "Direction": ["lower_is_better"],
        "Thresholds": ["present", "absent", "cut", "tolerance", "severe", "low_confidence"],
        "Method": ["truth", "readers", "cases", "covariance", "unit", "seed", "subgroups", "experienced_from"],
    }

    endpoint = forms.ChoiceField(
        label="Primary endpoint", help_text="Interchangeability, kappa, limits of agreement and ICC need no truth."
    )
    primary_item = forms.ChoiceField(
        label="Of which item",
        help_text="A lesion for AUC and rates, a quality item for mean score. Reading time has none.",
    )
    margin = forms.FloatField(
        label="Non-inferiority margin",
        required=False,
        help_text="The smallest loss that would matter, such as 0.05 of AUC. Without one, the study cannot show "
        "that nothing is lost. For interchangeability, kappa, limits of agreement and ICC: the worst acceptable value.",
    )
    baseline = forms.ChoiceField(label="Baseline arm", help_text="A reference arm that is the baseline gives no truth.")
    candidate = forms.ChoiceField(label="Arm under test", help_text="Differences are this arm minus the baseline.")
    comparison = forms.ChoiceField(
        label="The conclusion compares",
        required=False,
        choices=[
            ("pair", "The arm under test with the baseline"),
            ("each_with_baseline", "Every arm with the baseline"),
        ],
        help_text="Several comparisons are adjusted for their number.",
    )
    experienced_from = forms.FloatField(
        label="A reader is experienced from", required=False, min_value=0, help_text="Years. For results by experience."
    )
    alpha = forms.FloatField(label="Two-sided alpha")
    lower_is_better = forms.MultipleChoiceField(
        label="Lower is better, or means present, for",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="The same setting as in Design. Thresholds apply to these items' scales reversed.",
    )
    present = forms.FloatField(label="Present from", help_text="For truth from the reference arm, and for NRI.")
    absent = forms.FloatField(label="Absent up to", help_text="For NRI.")
    cut = forms.FloatField(label="A read is positive from", help_text="For sensitivity and specificity.")
    tolerance = forms.FloatField(label="Agreement within", help_text="Points from the reference.")
    severe = forms.FloatField(label="Severe motion up to", help_text="The baseline's median for motion artifacts.")
    low_confidence = forms.FloatField(label="Low confidence below", help_text="The baseline's median.")
    truth = forms.ChoiceField(
        choices=[("table", "The case table, else the reference arm"), ("reference", "Always the reference arm")]
    )
    readers = forms.ChoiceField(choices=SCOPES)
    cases = forms.ChoiceField(choices=SCOPES)
    covariance = forms.ChoiceField(
        label="Covariances of AUC", choices=[("jackknife", "Jackknife"), ("delong", "DeLong")]
    )
    unit = forms.ChoiceField(
        label="Unit of Tables 2 and 4",
        choices=[("case", "Each case's median"), ("read", "Single reads, as description")],
    )
    seed = forms.IntegerField(label="Bootstrap seed", min_value=0, max_value=2**53)
    subgroups = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, help_text="Add others by uploading a case table."
    )
    reason = forms.CharField(label="Reason for the change", required=False, max_length=1000)
    based_on = forms.IntegerField(widget=forms.HiddenInput)
    shown_lower_is_better = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: Any, study: Study) -> None:
        self.current_plan = plans.get_current_plan(study)
        settings = {
            setting_name: int(setting_value)
            if isinstance(setting_value, float) and setting_value.is_integer()
            else setting_value
            for setting_name, setting_value in self.current_plan.to_dict().items()
        }
        settings["shown_lower_is_better"] = " ".join(self.current_plan.lower_is_better or ())
        super().__init__(data, initial=settings | {"based_on": plans.get_latest_version_number(study)})
        arms = list(study.arms.exclude(role=Arm.Role.REFERENCE).values_list("key", "name"))
        reference_arms = list(study.arms.filter(role=Arm.Role.REFERENCE).values_list("key", "name"))
        pooled_choices = [(key, "All lesions together") for key in self.current_plan.get_pooled_items(ItemRole.LESION)]
        items = list(study.items.filter(role__in=Item.ANALYSED).values_list("key", "label"))
        marks_keys = select_marks_items(study).values_list("key", flat=True)
        planned_items = list(plans.select_planned_items(study).values_list("key", "label"))
        item_labels = get_item_labels(study)
        planned_items += [(name, item_labels[name]) for name in self.current_plan.mark_items or ()]
        choices = {
            "endpoint": [
                (key, capitalize_first(get_endpoint(key).label.removeprefix("the ")))
                for key in (*ENDPOINTS, *AGREEMENT_ENDPOINTS)
                if self.current_plan.get_endpoint_items(get_endpoint(key))
            ],
            "lower_is_better": [(key, label) for key, label in items if key not in marks_keys],
            "baseline": arms + reference_arms,
            "candidate": arms,
            "primary_item": pooled_choices + planned_items,
            "subgroups": [
                (name, capitalize_first(name.replace("_", " "))) for name in case_tables.list_subgroup_columns(study)
            ],
        }
        for name, options in choices.items():
            field = self.fields[name]
            assert isinstance(field, forms.ChoiceField)
            field.choices = options
        quality_items, lesion_items = self.current_plan.quality_items or (), self.current_plan.lesion_items or ()
        visibility = {
            ("baseline", "candidate"): len({*dict(arms), self.current_plan.baseline}) > 1,
            ("comparison",): len({*dict(arms), self.current_plan.baseline}) > 2,
            ("endpoint", "primary_item", "margin", "subgroups", "experienced_from"): planned_items,
            ("unit", "lower_is_better"): items,
            ("present", "absent", "cut", "tolerance", "truth", "covariance", "seed"): lesion_items,
            ("severe",): lesion_items and DEFAULT_SEVERITY_ITEM in quality_items,
            ("low_confidence",): DEFAULT_CONFIDENCE_ITEM in quality_items,
        }
        for names, is_visible in visibility.items():
            for name in () if is_visible else names:
                del self.fields[name]

    def build_plan(self) -> Plan:
        settings = self.current_plan.to_dict()
        values = {name: value for name, value in self.cleaned_data.items() if name in settings}
        for name in ("comparison", "experienced_from"):
            if values.get(name) in (None, ""):
                values.pop(name, None)
        if set(values.get("lower_is_better", ())) == set(self.cleaned_data["shown_lower_is_better"].split()):
            values.pop("lower_is_better", None)  # Unedited: do not overwrite a concurrent change on the Design page.
        return Plan.from_dict(settings | values)
