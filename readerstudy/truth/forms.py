from typing import Any

from django import forms

from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.models import Study
from readerstudy.truth import lesions
from readerstudy.truth.parsing import Coordinates


class ReasonForm(forms.Form):
    reason = forms.CharField(
        required=False, help_text="Needed if stored truth changes, or results have been seen. The report shows it."
    )


class LesionUploadForm(ReasonForm):
    """The options of an upload. Its files are read from the request."""

    coordinates = forms.ChoiceField(
        label="The table's x, y and z are",
        required=False,
        choices=[
            ("", "Choose"),
            (Coordinates.LPS.value, "LPS: DICOM, ITK"),
            (Coordinates.RAS.value, "RAS: NIfTI, 3D Slicer"),
        ],
        help_text="In LPS, x grows to the patient's left and y to the back. RAS negates both.",
    )
    arm = forms.ChoiceField(label="Positions are in the scans of")
    item = forms.ChoiceField()
    match_by = forms.ChoiceField(
        label="Cases are named by", required=False, choices=[("", "whatever matches"), *MATCH_MODES.items()]
    )
    others_are_lesion_free = forms.BooleanField(label="Other cases with no truth are lesion-free", required=False)
    field_order = ["coordinates", "arm", "item", "match_by", "others_are_lesion_free"]

    def __init__(self, study: Study, data: Any) -> None:
        super().__init__(data, initial={"arm": lesions.get_reference_arm(study).key})
        fields: Any = self.fields
        fields["arm"].choices = list(study.arms.filter(images_from="").values_list("key", "name"))
        fields["item"].choices = list(lesions.select_marks_items(study).values_list("key", "label"))
        if study.is_draft:
            del fields["reason"]
