"""The form of the sample size page, which also selects the source of the variances."""

from dataclasses import asdict, fields
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.html import escape

from analysis.forms import ENDPOINT_CHOICES, GroupedForm
from analysis.pilots import PilotChoices, PilotOptions, Upload
from analysis.stats import Variances
from analysis.stats.estimate import DEFAULT_ALPHA
from analysis.stats.power import DEFAULT_POWER, MAX_CASES, MAX_READERS
from readerstudy.accounts.access import UNBLINDED_ROLES
from readerstudy.common.errors import InputError
from readerstudy.models import Study, User

VARIANCE_FIELDS = {field.name: f"known_{field.name}" for field in fields(Variances)}
COLUMN_FIELDS = {role: f"column_{role}" for role in ("reader", "case", "arm", "item", "score", "truth")}
CASE_COLUMN_FIELDS = {role: f"case_column_{role}" for role in ("case", "truth")}
RATING_MAPPING_FIELDS = [*COLUMN_FIELDS.values(), "score_columns_are", "score_columns"]
CASE_MAPPING_FIELDS = list(CASE_COLUMN_FIELDS.values())
# Choices that belong to one pilot, and are cleared with it.
PILOT_FIELDS = [
    "blank_truth",
    "pilot_item",
    "pilot_reference",
    "ratings_upload",
    "cases_upload",
    *RATING_MAPPING_FIELDS,
    *CASE_MAPPING_FIELDS,
]
# Headings are compared without surrounding spaces, so no heading equals this value.
NO_COLUMN = " none"
AUTOMATIC = ("", "Automatic")


def _build_select(label: str, help_text: str = "") -> forms.CharField:
    """Return a select field with no choice validation. The pilot supplies the options and validates the value."""
    return forms.CharField(label=label, help_text=help_text, required=False, strip=False, widget=forms.Select)


class HeadingsField(forms.MultipleChoiceField):
    def valid_value(self, value: str) -> bool:
        return True  # The table parser reports headings that are missing from the file.


class PowerForm(GroupedForm):
    GROUPS = {
        "The planned study": ["endpoint", "effect", "margin", "readers", "cases", "target", "alpha", "fixed"],
        "Variances from a pilot study": [
            "pilot_study",
            "pilot_file",
            "pilot_case_file",
            "pilot_item",
            "pilot_reference",
            "blank_truth",
        ],
        "Columns of the ratings file": RATING_MAPPING_FIELDS,
        "Columns of the case table": CASE_MAPPING_FIELDS,
        "Or stated variances (Obuchowski-Rockette)": list(VARIANCE_FIELDS.values()),
    }

    endpoint = forms.ChoiceField(
        required=False,
        choices=[("", "The pilot's, or else AUC"), *ENDPOINT_CHOICES],
    )
    effect = forms.FloatField(
        label="Expected difference", initial=0.05, help_text="The candidate's gain: 0.05 is 5 percentage points."
    )
    margin = forms.FloatField(
        label="Non-inferiority margin", required=False, help_text="Leave empty to test for a difference."
    )
    readers = forms.IntegerField(initial=5, min_value=1, max_value=MAX_READERS)
    cases = forms.IntegerField(initial=100, min_value=2, max_value=MAX_CASES)
    target = forms.FloatField(label="Target power", initial=DEFAULT_POWER)
    alpha = forms.FloatField(label="Two-sided alpha", initial=DEFAULT_ALPHA)
    fixed = forms.ChoiceField(
        label="Generalise to",
        required=False,
        choices=[("", "Other readers and cases"), ("readers", "Other cases only"), ("cases", "Other readers only")],
    )
    pilot_study = forms.ChoiceField(label="A finished study", required=False)
    pilot_file = forms.FileField(label="A file of ratings", required=False, help_text="In any form that analyze reads.")
    pilot_case_file = forms.FileField(
        label="Its case table",
        required=False,
        help_text="If the truth is in a separate file. For marks, the lesion list.",
    )
    pilot_item = _build_select("Item")
    pilot_reference = _build_select("Truth")
    column_reader = _build_select("Reader")
    column_case = _build_select("Case")
    column_arm = _build_select("Arm")
    column_item = _build_select("Item")
    column_score = _build_select("Score")
    column_truth = _build_select("Truth")
    score_columns_are = forms.ChoiceField(
        label="Or a column of scores per",
        required=False,
        choices=[("arms", "Arm"), ("readers", "Reader"), ("items", "Item")],
    )
    score_columns = HeadingsField(label="These columns", required=False, widget=forms.CheckboxSelectMultiple)
    case_column_case = _build_select("Case")
    case_column_truth = _build_select("Truth of the item")
    blank_truth = forms.ChoiceField(
        label="An empty truth cell means",
        required=False,
        choices=[AUTOMATIC, ("absent", "Absent"), ("unknown", "Unknown")],
    )
    known_cases = forms.IntegerField(label="Cases behind these variances", required=False)
    known_var_arm_by_reader = forms.FloatField(label="Arm × reader variance", required=False)
    known_var_error = forms.FloatField(label="Error variance", required=False)
    known_cov1 = forms.FloatField(label="cov1", required=False, help_text="Same reader, other arm.")
    known_cov2 = forms.FloatField(label="cov2", required=False, help_text="Other reader, same arm.")
    known_cov3 = forms.FloatField(label="cov3", required=False, help_text="Other reader, other arm.")

    # State of the previously rendered page.
    ratings_upload = forms.CharField(required=False, widget=forms.HiddenInput)
    cases_upload = forms.CharField(required=False, widget=forms.HiddenInput)
    previous_study = forms.CharField(required=False, widget=forms.HiddenInput)
    previous_variances = forms.CharField(required=False, widget=forms.HiddenInput)

    data: QueryDict

    def __init__(self, data: QueryDict | None, files: Any, user: User) -> None:
        super().__init__(data and data.copy(), files)
        # Finished studies only: the variances of a running study would be an unaudited interim view of its results.
        self.studies = Study.objects.filter(
            state=Study.State.FINISHED, members__user=user, members__active=True, members__role__in=UNBLINDED_ROLES
        )
        self._set_choices("pilot_study", [("", "None"), *((str(study.id), study.name) for study in self.studies)])

    def select_pilot(self) -> tuple[Upload | None, Upload | None]:
        """Return the uploaded ratings and case table in use, or None for each that is absent.

        The most recently changed source takes precedence: an upload, a study or an edited variance.
        Updates `data` to match. Call it before validation, so that an invalid form preserves its upload.
        """
        data, file, case_file = self.data, self.files.get("pilot_file"), self.files.get("pilot_case_file")
        study_id, previous_variances = data.get("pilot_study", ""), data.get("previous_variances")
        is_new_study = bool(study_id) and study_id != data.get("previous_study")
        is_edited = previous_variances and previous_variances != self._join_variances()
        if file or is_new_study or is_edited:
            if data.get("ratings_upload") or data.get("previous_study"):
                for name in PILOT_FIELDS:
                    data.pop(name, None)
            data["pilot_study"] = study_id if is_new_study else ""
        data["previous_study"], data["previous_variances"] = data.get("pilot_study", ""), ""
        if file or case_file or data.get("ratings_upload") or data.get("pilot_study"):
            self.fill_variances(None)
        if file and is_new_study:
            raise InputError("Choose a finished study or a file as the pilot, not both.")
        for name in CASE_MAPPING_FIELDS if case_file and data.get("cases_upload") else ():
            data.pop(name, None)
        ratings, cases = (
            self._load_upload("pilot_file", "ratings_upload"),
            self._load_upload("pilot_case_file", "cases_upload"),
        )
        if cases and not ratings:
            raise InputError("A case table needs its file of ratings.")
        return ratings, cases

    def fill_variances(self, variances: Variances | None) -> None:
        """Set the variance fields from `variances`. None clears them, so that a previous pilot's are not reused."""
        values = asdict(variances) if variances else {}
        if variances:
            values["var_arm_by_reader"] = max(variances.var_arm_by_reader, 0)
        for name, field_name in VARIANCE_FIELDS.items():
            self.data[field_name] = f"{values[name]:.10g}" if values else ""
        self.data["previous_variances"] = self._join_variances()

    def get_stated_variances(self) -> dict[str, Any]:
        return {name: self.cleaned_data[field_name] for name, field_name in VARIANCE_FIELDS.items()}

    def get_choices(self) -> PilotChoices:
        """Return the pilot choices. Works on an invalid form, so that the pilot's options can still be rendered."""

        def build_column_map(field_names: dict[str, str]) -> dict[str, str]:
            headings = {role: str(self.data[name]) for role, name in field_names.items() if self.data.get(name)}
            return {role: "" if heading == NO_COLUMN else heading for role, heading in headings.items()}

        rating_columns = build_column_map(COLUMN_FIELDS)
        if headings := self.data.getlist("score_columns"):
            role = self.cleaned_data.get("score_columns_are") or "arms"
            rating_columns[role] = ",".join(heading.replace(",", " ") for heading in headings)
        return PilotChoices(
            item=self.cleaned_data.get("pilot_item", ""),
            endpoint=self.cleaned_data.get("endpoint", ""),
            reference=self.cleaned_data.get("pilot_reference", ""),
            rating_columns=rating_columns,
            case_columns=build_column_map(CASE_COLUMN_FIELDS),
            blank_truth=self.cleaned_data.get("blank_truth", ""),
        )

    def populate_choices(self, options: PilotOptions) -> None:
        """Set the select fields' choices from `options`, and remove the fields that have no alternatives."""
        headings = [(heading, heading) for heading in options.rating_headings if heading]
        for role, name in COLUMN_FIELDS.items():
            detected_heading = "" if self.data.get(name) else options.detected_roles.get(role)
            self._set_choices(
                name,
                [
                    ("", f"Automatic: {detected_heading}") if detected_heading else AUTOMATIC,
                    *headings,
                    (NO_COLUMN, "None"),
                ],
            )
        self._set_choices("score_columns", headings)
        for name in CASE_COLUMN_FIELDS.values():
            self._set_choices(name, [AUTOMATIC, *((heading, heading) for heading in options.case_headings)])
        self._set_choices("pilot_item", [("", "The primary item, or all lesions"), *options.items.items()])
        references = [(arm, f"The reads of {arm}") for arm in options.arms]
        self._set_choices("pilot_reference", [("", "A truth column, else the reference arm"), *references])
        unused_fields = [] if headings else [*RATING_MAPPING_FIELDS]
        unused_fields += [] if options.case_headings else CASE_MAPPING_FIELDS
        unused_fields += [] if len(options.items) > 1 else ["pilot_item"]
        unused_fields += [] if len(options.arms) > 2 else ["pilot_reference"]
        unused_fields += [] if self.data.get("ratings_upload") or self.files else ["blank_truth"]
        for name in unused_fields:
            del self.fields[name]

    def _load_upload(self, file_field: str, hidden_field: str) -> Upload | None:
        encoded_upload, self.data[hidden_field] = self.data.get(hidden_field), ""
        if file := self.files.get(file_field):
            upload = Upload.from_file(file)
            encoded_upload = upload.encode()
        elif encoded_upload:
            upload = Upload.decode(encoded_upload)
        else:
            return None
        self.data[hidden_field] = encoded_upload
        self.fields[file_field].help_text = escape(
            f"In use: {upload.name}"
            if encoded_upload
            else f"{upload.name} is too large to keep: choose it for each calculation."
        )
        return upload

    def _join_variances(self) -> str:
        return ";".join(self.data.get(name, "") for name in VARIANCE_FIELDS.values())

    def _set_choices(self, name: str, choices: list[tuple[str, str]]) -> None:
        field: Any = self.fields[name]
        field.choices = field.widget.choices = choices
