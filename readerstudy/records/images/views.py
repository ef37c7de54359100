"""The export page, and the download of images in the browser and the API."""

from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request

from readerstudy.accounts import access
from readerstudy.common.zip_stream import iter_zip_chunks
from readerstudy.core.api_helpers import FILE_RESPONSE
from readerstudy.core.view_helpers import QueryForm, build_zip_response, flash_errors, get_cleaned_data
from readerstudy.models import Study
from readerstudy.records.images import export
from readerstudy.records.images.series_files import ImageFormat


class ImageExportForm(QueryForm):
    arm = forms.MultipleChoiceField(
        label="Arms", required=False, widget=forms.CheckboxSelectMultiple, help_text="With none ticked, all arms."
    )
    cases = forms.CharField(required=False, help_text="Labels, separated by commas. Leave it empty for all cases.")
    format = forms.ChoiceField(choices=ImageFormat.choices, required=False)
    as_shown = forms.BooleanField(
        label="As shown to readers",
        required=False,
        help_text="On each case's common grid. Otherwise each series has its own grid, as imported or derived.",
    )

    def __init__(self, study: Study, data: QueryDict | None = None) -> None:
        super().__init__(data)
        arm_field: Any = self.fields["arm"]
        arm_field.choices = list(study.get_arm_names().items())
        if data is None and study.is_draft:
            del self.fields["as_shown"]

    def build_options(self) -> export.ImageOptions:
        cleaned_data = get_cleaned_data(self)
        return export.ImageOptions(
            arm_keys=cleaned_data["arm"],
            case_labels=cleaned_data["cases"].replace(",", " ").split(),
            image_format=ImageFormat(cleaned_data["format"] or ImageFormat.NIFTI),
            as_shown=cleaned_data["as_shown"],
        )


@require_GET
def show_export_page(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    context = {
        "study": study,
        "form": ImageExportForm(study),
        "text_warning": export.describe_suspected_text(study, export.ImageOptions()),
    }
    return render(request, "records/export.html", context)


def _build_images_response(request: HttpRequest, study: Study) -> HttpResponseBase:
    image_export = export.plan_image_export(study, ImageExportForm(study, request.GET).build_options())
    export.record_image_export(image_export, access.get_authenticated_user(request))
    file_name = "images-as-shown.zip" if image_export.options.as_shown else "images.zip"
    return build_zip_response(
        iter_zip_chunks(export.iter_image_entries(image_export)), image_export.study.label_file_name(file_name)
    )


@require_GET
def download_images(request: HttpRequest, study_id: UUID) -> HttpResponseBase:
    study = access.get_unblinded_study_or_404(request, study_id)
    with flash_errors(request):
        return _build_images_response(request, study)
    return redirect("readerstudy:export-page", study_id)


@extend_schema(
    parameters=[
        OpenApiParameter("arm", many=True, explode=True, description="An arm's key. By default, all arms"),
        OpenApiParameter("cases", description="Labels, separated by commas. By default, all included cases"),
        OpenApiParameter("format", enum=ImageFormat.values, default=ImageFormat.NIFTI.value),
        OpenApiParameter("as_shown", bool, description="On each case's common grid, as readers saw it"),
    ],
    responses=FILE_RESPONSE,
)
@api_view(["GET"])
def download_images_api(request: Request, study_id: UUID) -> HttpResponseBase:
    """A zip file with `LABEL/ARM.nii.gz` or `LABEL/ARM/`, and the provenance in `LABEL/ARM.json`."""
    return _build_images_response(request, access.get_unblinded_study_or_404(request, study_id))
