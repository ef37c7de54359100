from uuid import UUID

from django.http import HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from analysis.archive import importing, views
from analysis.report.files import FILE_BUILDERS
from readerstudy.accounts import access
from readerstudy.core.api_helpers import FILE_RESPONSE, get_validated_data
from readerstudy.core.middleware import limit_upload_size
from readerstudy.design.api import StudySerializer


class ArchiveUploadSerializer(serializers.Serializer):
    file = serializers.FileField()


class ImportedArchiveSerializer(serializers.Serializer):
    fingerprint = serializers.CharField(help_text="The exporting server's audit trail has the same")
    source_study_id = serializers.CharField(source="manifest.study_id")
    exported_at = serializers.DateTimeField(source="manifest.exported_at")
    series_count = serializers.IntegerField(source="manifest.series_count")
    files = serializers.ListField(child=serializers.CharField(), help_text="Each is at `imported/files/{name}`")


@extend_schema(
    parameters=[OpenApiParameter("images", bool, description="Include every arm's images, as stored, in NIfTI")],
    responses=FILE_RESPONSE,
)
@api_view(["GET"])
def download_archive(request: Request, study_id: UUID) -> HttpResponseBase:
    """The study archive. Before reading ends, this is an early look, on the record."""
    return views.build_archive_response(request, access.get_unblinded_study_or_404(request, study_id))


@limit_upload_size(views.MAX_UPLOAD_BYTES, views.UPLOAD_TOO_LARGE_MESSAGE)
@extend_schema(request=ArchiveUploadSerializer, responses={201: StudySerializer})
@api_view(["POST"])
@parser_classes([MultiPartParser])
def import_archive(request: Request) -> Response:
    """Import a study archive as a read-only study, with the caller as its coordinator."""
    user = access.get_study_creator_or_404(request)
    file = get_validated_data(ArchiveUploadSerializer, request)["file"]
    return Response(StudySerializer(importing.import_study(file, file.name, user)).data, 201)


@extend_schema(responses=ImportedArchiveSerializer)
@api_view(["GET"])
def describe_imported_study(request: Request, study_id: UUID) -> Response:
    with importing.open_imported_archive(views.get_imported_study_or_404(request, study_id)) as archive:
        file_names = list(dict.fromkeys([*FILE_BUILDERS, *archive.list_table_names()]))
    description = {"fingerprint": archive.fingerprint, "manifest": archive.manifest, "files": file_names}
    return Response(ImportedArchiveSerializer(description).data)


@extend_schema(responses=FILE_RESPONSE)
@api_view(["GET"])
def download_imported_file(request: Request, study_id: UUID, name: str) -> HttpResponseBase:
    return views.build_imported_file_response(request, views.get_imported_study_or_404(request, study_id), name)
