"""Uploading, previewing and confirming an import."""

from typing import Any
from uuid import UUID

from django.http import HttpResponse, QueryDict
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.cases.case_tables.forms import ColumnChangeSerializer, ColumnChoicesSerializer, build_choices
from readerstudy.cases.consequences import describe_import_discard
from readerstudy.cases.importing import batches, links, manifest_columns, multipart, pairing, views
from readerstudy.cases.importing.design_conflicts import check_design
from readerstudy.cases.importing.plan import JOIN, NEW, SKIP
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.core.api_consequences import (
    IF_MATCH,
    build_preview_response,
    build_versioned_response,
    document_preview,
    get_base_version,
)
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data
from readerstudy.jobs.api import JobSerializer
from readerstudy.models import ImportBatch


def build_text_list_field(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), **options)


class ImportSerializer(serializers.ModelSerializer):
    """While `job` is not null, ask again until `state` changes."""

    job = JobSerializer(allow_null=True)

    class Meta:
        model = ImportBatch
        fields = ["id", "server", "state", "outcome", "created_at", "job"]


class UploadSerializer(serializers.Serializer):
    files = serializers.ListField(child=serializers.FileField(), help_text="Archives, DICOM files or NIfTI files")
    paths = build_text_list_field(
        required=False, help_text="One for each file, such as case1/motion.nii.gz; else its own name counts"
    )
    manifest = serializers.FileField(required=False)
    column = build_text_list_field(
        required=False, help_text="ROLE=HEADING for the manifest's case, arm, path, series, age, sex or scan_date"
    )
    unsorted = serializers.BooleanField(default=False, help_text="The scans are to be paired, whatever their paths")


class PortableSerializer(serializers.Serializer):
    portable = build_text_list_field(help_text="Those of the `scanners` that are portable")


class FoundScanSerializer(serializers.Serializer):
    index = serializers.IntegerField()
    source = serializers.CharField()  # type: ignore[assignment]
    series = serializers.IntegerField(source="number", allow_null=True)
    description = serializers.CharField(allow_blank=True)
    size = serializers.CharField()
    notes = build_text_list_field()
    patient_id = serializers.CharField(source="patient.id", allow_blank=True)
    scanned_on = serializers.DateField(source="exam.date", allow_null=True)


class ArmPlanSerializer(serializers.Serializer):
    key = serializers.CharField()
    candidates = FoundScanSerializer(many=True)
    chosen = serializers.IntegerField(source="chosen.index", allow_null=True)


class CasePlanSerializer(serializers.Serializer):
    index = serializers.IntegerField()
    name = serializers.CharField(source="source.name")
    action = serializers.CharField()
    options = build_text_list_field()
    needs_decision = serializers.BooleanField()
    already_imported = serializers.BooleanField()
    matches = serializers.CharField(source="match.case.label", allow_null=True)
    doubts = build_text_list_field(source="conflicts")
    notices = build_text_list_field()
    losses = build_text_list_field(source="source.losses")
    arms = ArmPlanSerializer(many=True)


class LeftOutSerializer(serializers.Serializer):
    name = serializers.CharField()
    reason = serializers.CharField()


class PreviewSerializer(serializers.Serializer):
    """It names patients. `listed`: the list of labels has been fetched since the last change."""

    cases = CasePlanSerializer(many=True)
    left_out = LeftOutSerializer(many=True)
    columns = ColumnChangeSerializer(many=True, help_text="The manifest's other columns")
    listed = serializers.BooleanField()
    scanners = serializers.DictField(child=serializers.IntegerField(), help_text="Of an unsorted upload: scans by each")


class DecisionSerializer(serializers.Serializer):
    action = serializers.ChoiceField([NEW, JOIN, SKIP], required=False)
    scans = serializers.DictField(
        child=serializers.IntegerField(allow_null=True), default=dict, help_text="A scan's index, or null, by arm key"
    )


class LinkSerializer(serializers.Serializer):
    label = serializers.CharField()  # type: ignore[assignment]
    case = serializers.CharField()
    arm = serializers.CharField()
    source = serializers.CharField()  # type: ignore[assignment]
    series = serializers.IntegerField(allow_null=True)
    patient_id = serializers.CharField(allow_blank=True)


class LinksSerializer(serializers.Serializer):
    links = LinkSerializer(many=True)


class DeferredMultiPartParser(MultiPartParser):
    """A parser that does not read the body, which the CSRF check would otherwise spool before authorisation."""

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        return QueryDict()


class Imports(ListAPIView):
    serializer_class = ImportSerializer
    queryset = ImportBatch.objects.none()
    parser_classes = [DeferredMultiPartParser]

    def get_queryset(self) -> Any:
        return access.get_coordinated_study_or_404(self.request, self.kwargs["study_id"]).imports.select_related("job")

    @extend_schema(request=UploadSerializer, responses={202: ImportSerializer})
    def post(self, request: Request, study_id: UUID) -> Response:
        """Upload scans. They are read in the background, and the import then waits in the state `preview`."""
        study = access.get_coordinated_study_or_404(request, study_id)
        import_batch = multipart.receive_upload(
            study, access.get_authenticated_user(request), request.META, request.stream
        )
        return Response(ImportSerializer(import_batch).data, 202)


@extend_schema(responses={200: ImportSerializer})
@api_view(["GET", "DELETE"])
def get_or_discard_import(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """DELETE discards an open import and its files."""
    import_batch = access.get_import_or_404(request, study_id, batch_id)
    (batches.discard_batch if request.method == "DELETE" else batches.reconcile_batch)(import_batch)
    return Response(ImportSerializer(import_batch).data)


@document_preview
@api_view(["GET"])
def preview_discard(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    return build_preview_response(describe_import_discard(access.get_import_or_404(request, study_id, batch_id)))


def build_import_preview_response(import_batch: ImportBatch) -> Response:
    batches.reconcile_batch(import_batch)
    if import_batch.state != ImportBatch.State.PREVIEW:
        raise InputError(f"This import has no preview: its state is {import_batch.state}.")
    scan_result, decisions, plans = batches.load_preview(import_batch)
    check_design(import_batch.study, Staging(import_batch.id), scan_result)
    preview_data = {
        "cases": plans,
        "columns": manifest_columns.preview_columns(import_batch.study, plans, decisions),
        "left_out": [{"name": name, "reason": reason} for name, reason in scan_result.left_out + scan_result.unpaired],
        "scanners": pairing.count_scans_by_scanner(scan_result.unsorted or []),
        "listed": links.is_link_list_current(plans, decisions),
    }
    return build_versioned_response(
        PreviewSerializer(preview_data).data, batches.compute_preview_version(scan_result, decisions)
    )


@extend_schema(responses=PreviewSerializer)
@api_view(["GET"])
def get_preview(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    return build_import_preview_response(access.get_import_or_404(request, study_id, batch_id))


@extend_schema(responses=FILE_RESPONSE)
@api_view(["GET"])
def get_thumbnail(request: Request, study_id: UUID, batch_id: UUID, number: int) -> HttpResponse:
    """The middle slice of the scan with this index."""
    return views.get_thumbnail(request, study_id, batch_id, number)


@extend_schema(parameters=[IF_MATCH], request=PortableSerializer, responses=PreviewSerializer)
@api_view(["PUT"])
def pair_scans(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """Sort an unsorted upload into pairs of a portable and a fixed scan. Earlier decisions are dropped."""
    import_batch = access.get_import_or_404(request, study_id, batch_id)
    batches.pair_scans(
        import_batch, **get_validated_data(PortableSerializer, request), base_version=get_base_version(request)
    )
    return build_import_preview_response(import_batch)


@extend_schema(parameters=[IF_MATCH], request=DecisionSerializer, responses=PreviewSerializer)
@api_view(["PUT"])
def record_decision(request: Request, study_id: UUID, batch_id: UUID, number: int) -> Response:
    """Decide on the case with this index: one of its `options`, or which scans to use."""
    import_batch, validated_data = (
        access.get_import_or_404(request, study_id, batch_id),
        get_validated_data(DecisionSerializer, request),
    )
    batches.record_decision(
        import_batch,
        number,
        action=validated_data.get("action"),
        scans=validated_data["scans"],
        base_version=get_base_version(request),
    )
    return build_import_preview_response(import_batch)


@extend_schema(parameters=[IF_MATCH], request=ColumnChoicesSerializer, responses=PreviewSerializer)
@api_view(["PUT"])
def choose_columns(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """Choose what the manifest's other columns are used as. Earlier choices are dropped."""
    import_batch = access.get_import_or_404(request, study_id, batch_id)
    batches.choose_columns(
        import_batch,
        build_choices(get_validated_data(ColumnChoicesSerializer, request)),
        base_version=get_base_version(request),
    )
    return build_import_preview_response(import_batch)


@extend_schema(request=None, responses=LinksSerializer)
@api_view(["POST"])
def export_label_links(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """The only mapping from labels to patients. It must be fetched before confirming, and is unavailable afterwards."""
    label_links = batches.export_links(
        access.get_import_or_404(request, study_id, batch_id), access.get_authenticated_user(request)
    )
    return Response({"links": [link._asdict() for link in label_links]})


@extend_schema(parameters=[IF_MATCH], request=None, responses={202: ImportSerializer})
@api_view(["POST"])
def confirm_import(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """Store the cases in the background. Those that still need a decision are left out."""
    import_batch = access.get_import_or_404(request, study_id, batch_id)
    batches.confirm_import(import_batch, access.get_authenticated_user(request), base_version=get_base_version(request))
    return Response(ImportSerializer(import_batch).data, 202)
