"""The study editor's forms. They only collect a protocol; `apply_protocol` validates it."""

from typing import Any

from django import forms
from django.utils.html import format_html

from readerstudy.design import protocol
from readerstudy.design.item_forms import ItemForm
from readerstudy.design.protocol_arms import ARM_FIELDS
from readerstudy.design.protocol_fields import MAX_ROWS
from readerstudy.design.protocol_items import has_locked_items
from readerstudy.design.protocol_templates import DEFAULT_TEMPLATE, TEMPLATES
from readerstudy.design.series_type_forms import SeriesTypeForm
from readerstudy.models import Arm, Study


class NewStudyForm(forms.Form):
    name = forms.CharField(max_length=200, help_text="Readers see the name.")
    template = forms.ChoiceField(
        label="Start from",
        choices=[
            (key, format_html("<b>{}</b>:{}", *description.split(":", 1)))
            for key, (description, _) in TEMPLATES.items()
        ],
        initial=DEFAULT_TEMPLATE,
        widget=forms.RadioSelect,
    )
    file = forms.FileField(label="Or from a protocol file", required=False, widget=forms.FileInput({"accept": ".json"}))

    def get_design(self) -> protocol.Protocol:
        file = self.cleaned_data["file"]
        return protocol.read_protocol_file(file) if file else TEMPLATES[self.cleaned_data["template"]][1]


class SettingsForm(forms.ModelForm):
    class Meta:
        model = Study
        fields = protocol.SETTINGS
        widgets = {"instructions": forms.Textarea({"rows": 3})}


ArmForm = type("ArmForm", (forms.Form,), forms.fields_for_model(Arm, ARM_FIELDS))


class RowFormSet(forms.BaseFormSet):
    def add_fields(self, form: Any, index: int | None) -> None:
        super().add_fields(form, index)
        for field in form.fields.values():
            field.help_text = ""
        for field in form:
            field.field.widget.attrs["aria-label"] = field.label

    def get_cleaned_rows(self) -> list[dict[str, Any]]:
        management_fields = ("ORDER", "DELETE")
        return [
            {name: value for name, value in form.cleaned_data.items() if name not in management_fields}
            for form in self.ordered_forms
        ]


class DesignForms:
    """The settings form and the arm and item formsets, with locked fields disabled."""

    def __init__(self, study: Study, data: Any) -> None:
        design = protocol.serialize_design(study)
        self.settings = SettingsForm(data, instance=Study.objects.get(id=study.id))
        self.base_version = (data or {}).get("based_on") or protocol.compute_design_hash(study)
        self.can_edit_arms, self.can_edit_items = study.is_draft, not has_locked_items(study)
        for name in () if study.is_draft else protocol.FIXED_AT_LAUNCH:
            self.settings.fields[name].disabled = name not in (data or ())
        self.arms = self._build_formset(ArmForm, "arms", design, data)
        self.series_types = self._build_formset(SeriesTypeForm, "series_types", design, data)
        self.has_aided_arms = any(form["overlay"].value() or form["images_from"].value() for form in self.arms)
        self.items = self._build_formset(ItemForm, "items", design, data)
        # A page loaded before a lock still submits the locked fields. Bind them, so that the user gets an error.
        self.bound_formsets = [formset for formset in (self.arms, self.series_types, self.items) if formset.is_bound]

    @staticmethod
    def _build_formset(form_class: Any, prefix: str, design: protocol.Protocol, data: Any) -> Any:
        options: dict[str, Any] = {"can_order": True, "can_delete": True, "max_num": MAX_ROWS[prefix]}
        formset_class = forms.formset_factory(form_class, RowFormSet, extra=0, **options)
        return formset_class(
            data if data and f"{prefix}-TOTAL_FORMS" in data else None, initial=design[prefix], prefix=prefix
        )

    def is_valid(self) -> bool:
        return all([form.is_valid() for form in (self.settings, *self.bound_formsets)])  # noqa: C419 (all show their errors)

    def get_design(self) -> protocol.Protocol:
        return self.settings.cleaned_data | {
            formset.prefix: formset.get_cleaned_rows() for formset in self.bound_formsets
        }

    def list_differences(self, stored_design: protocol.Protocol) -> list[str]:
        """Return the name of each setting, arm and item in which this valid form differs from `stored_design`."""
        differences = [
            str(field.label)
            for field in self.settings
            if str(self.settings.cleaned_data[field.name]).splitlines() != str(stored_design[field.name]).splitlines()
        ]
        for formset in self.bound_formsets:
            submitted_rows, stored_rows = (
                {row.get("key") or row["name"]: row for row in values}
                for values in (formset.get_cleaned_rows(), stored_design[formset.prefix])
            )
            keys = [key for key in stored_rows | submitted_rows if stored_rows.get(key) != submitted_rows.get(key)]
            differences += [f"{formset.prefix.removesuffix('s').replace('_', ' ').capitalize()} {key}" for key in keys]
        return differences
