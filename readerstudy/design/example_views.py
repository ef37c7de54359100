"""The page on which a coordinator uploads example images, and the images as members see them."""

from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from readerstudy.accounts import access
from readerstudy.core.middleware import limit_upload_size
from readerstudy.core.view_helpers import flash_errors, get_cleaned_data
from readerstudy.design import examples
from readerstudy.design.item_kinds import get_item_kind
from readerstudy.design.protocol_items import has_locked_items
from readerstudy.models import Item, ItemExample

MAX_UPLOAD_MEGABYTES = 50


class ExamplesForm(forms.Form):
    """One file field and one checkbox for each point of the scale of `item`."""

    def __init__(self, item: Item, data: Any = None, files: Any = None) -> None:
        super().__init__(data, files, prefix=item.key, label_suffix="")
        self.item, self.choices = item, get_item_kind(item).choices
        self.example_ids = dict(item.examples.values_list("value", "id"))
        for value, label in self.choices.items():
            widget = forms.FileInput({"accept": ".png,.jpg,.jpeg"})
            self.fields[f"file_{value}"] = forms.FileField(label=f"{value}: {label}", required=False, widget=widget)
            self.fields[f"remove_{value}"] = forms.BooleanField(label="Remove", required=False)

    def list_points(self) -> list[dict[str, Any]]:
        return [
            {"file": self[f"file_{value}"], "remove": self[f"remove_{value}"], "id": self.example_ids.get(value)}
            for value in self.choices
        ]

    def get_changes(self) -> dict[examples.ScalePoint, bytes | None]:
        data = get_cleaned_data(self)
        return {
            examples.ScalePoint(self.item.key, value): data[f"file_{value}"] and data[f"file_{value}"].read()
            for value in self.choices
            if data[f"file_{value}"] or data[f"remove_{value}"]
        }


@limit_upload_size(MAX_UPLOAD_MEGABYTES * 10**6, f"Upload at most {MAX_UPLOAD_MEGABYTES} MB of images at a time.")
def edit_examples(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    items = [item for item in study.items.all() if get_item_kind(item).choices]
    if request.method == "POST":
        with flash_errors(request, "Example images saved."):
            changes: dict[examples.ScalePoint, bytes | None] = {}
            for item in items:
                changes |= ExamplesForm(item, request.POST, request.FILES).get_changes()
            examples.change_examples(study, access.get_authenticated_user(request), changes, allow_locked_removal=True)
        return redirect("readerstudy:examples", study_id)
    context = {"study": study, "item_forms": list(map(ExamplesForm, items)), "is_locked": has_locked_items(study)}
    return render(request, "design/examples.html", context)


def get_example_image(request: HttpRequest, study_id: UUID, example_id: UUID) -> HttpResponse:
    study = access.get_member_or_404(request, study_id).study
    example = get_object_or_404(ItemExample, id=example_id, item__study=study)
    return HttpResponse(bytes(example.image), content_type="image/png")
