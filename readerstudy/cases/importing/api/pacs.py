"""The API of a PACS import. Searches are POSTs, so that no term appears in a URL or a proxy log."""

from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.cases.importing import batches
from readerstudy.cases.importing.api.imports import ImportSerializer, PortableSerializer, build_text_list_field
from readerstudy.cases.importing.pacs import inbox, queries
from readerstudy.cases.importing.pacs.views import MAX_TERM_LENGTH
from readerstudy.core import pacs_servers
from readerstudy.core.api_consequences import IF_MATCH, build_versioned_response, get_base_version
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.models import ImportBatch


class ServersSerializer(serializers.Serializer):
    servers = build_text_list_field()


class ServerSerializer(serializers.Serializer):
    server = serializers.CharField()


class SearchSerializer(serializers.Serializer):
    """Give at least one term, except for an inbox. A name, description or station may be any part of one."""

    first_day = serializers.DateField(required=False)
    last_day = serializers.DateField(required=False)
    offset = serializers.IntegerField(min_value=0, max_value=10**9, default=0)

    def get_fields(self) -> dict[str, serializers.Field]:
        terms = {
            name: serializers.CharField(max_length=MAX_TERM_LENGTH, required=False) for name in queries.SEARCH_FIELDS
        }
        return {**terms, **super().get_fields()}


class RemoteSeriesSerializer(serializers.Serializer):
    uid = serializers.CharField()
    patient_id = serializers.CharField(source="patient.id", allow_blank=True)
    patient_name = serializers.CharField(source="patient.name", allow_blank=True)
    date = serializers.DateField(source="exam.date", allow_null=True)
    scanner = serializers.CharField(source="exam.scanner")
    study_description = serializers.CharField(allow_blank=True)
    number = serializers.IntegerField(allow_null=True)
    description = serializers.CharField(allow_blank=True)
    instances = serializers.IntegerField(allow_null=True)
    notice = serializers.CharField(allow_blank=True, help_text="Why a series in an inbox is not ready")


class PickedSerializer(serializers.Serializer):
    series = RemoteSeriesSerializer()
    case = serializers.CharField()
    arm = serializers.CharField()


class DeskSerializer(serializers.Serializer):
    """The last page of results, the scanners seen so far, and the picks. It names patients."""

    results = RemoteSeriesSerializer(many=True, source="page")
    next_offset = serializers.IntegerField(allow_null=True)
    scanners = build_text_list_field()
    picks = PickedSerializer(many=True)


class PickSerializer(serializers.Serializer):
    uid = serializers.CharField(help_text="Of a series on the last page of results, or of a pick")
    case = serializers.CharField(max_length=200, default="")
    arm = serializers.CharField(allow_blank=True, help_text="Empty takes the pick back")


class PicksSerializer(serializers.Serializer):
    picks = PickSerializer(many=True)


class InboxDeletionSerializer(serializers.Serializer):
    uids = build_text_list_field(allow_empty=False, max_length=queries.MAX_SELECTED_SERIES)


def _build_query_response(request: Request, batch: ImportBatch) -> Response:
    batches.reconcile_batch(batch)
    query_state = queries.load_query_state(batch, access.get_authenticated_user(request))
    response_data = vars(query_state) | {
        "scanners": list(query_state.scanners),
        "picks": list(query_state.picks.values()),
    }
    return build_versioned_response(DeskSerializer(response_data).data, queries.compute_selection_version(query_state))


@extend_schema(methods=["GET"], responses=ServersSerializer)
@extend_schema(methods=["POST"], request=ServerSerializer, responses={201: ImportSerializer})
@api_view(["GET", "POST"])
def list_servers_or_begin_import(request: Request, study_id: UUID) -> Response:
    """GET names the servers that you may use. POST begins an import from one, in the state `picking`."""
    study, user = access.get_coordinated_study_or_404(request, study_id), access.get_authenticated_user(request)
    if request.method != "POST":
        return Response({"servers": pacs_servers.list_allowed_servers(user)})
    return Response(
        ImportSerializer(queries.begin_pacs_import(study, user, **get_validated_data(ServerSerializer, request))).data,
        201,
    )


@extend_schema(request=SearchSerializer, responses=DeskSerializer)
@api_view(["POST"])
def search_series(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    batch, terms = access.get_import_or_404(request, study_id, batch_id), get_validated_data(SearchSerializer, request)
    offset = terms.pop("offset")
    queries.search_series(batch, access.get_authenticated_user(request), terms, offset)
    return _build_query_response(request, batch)


@extend_schema(request=PicksSerializer, responses=DeskSerializer)
@extend_schema(methods=["POST"], parameters=[IF_MATCH])
@api_view(["GET", "POST"])
def get_or_update_selection(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """POST adds, changes or removes the selections listed in `picks`."""
    batch = access.get_import_or_404(request, study_id, batch_id)
    if request.method == "POST":
        selections = get_validated_data(PicksSerializer, request)["picks"]
        choices = {selection["uid"]: (selection["case"], selection["arm"]) for selection in selections}
        queries.update_selection(
            batch, access.get_authenticated_user(request), choices, base_version=get_base_version(request)
        )
    return _build_query_response(request, batch)


@extend_schema(parameters=[IF_MATCH], request=PortableSerializer, responses={202: ImportSerializer})
@api_view(["POST"])
def start_pairing(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """Replace the picks with a pair for each patient who has a portable scan among the last search's results.

    The import is `picking` again when that is done, and its `outcome` says how it went.
    """
    batch = access.get_import_or_404(request, study_id, batch_id)
    portable_scanners = get_validated_data(PortableSerializer, request)["portable"]
    queries.start_pairing(
        batch, access.get_authenticated_user(request), portable_scanners, based_on=get_base_version(request)
    )
    return Response(ImportSerializer(batch).data, 202)


@extend_schema(parameters=[IF_MATCH], request=None, responses={202: ImportSerializer})
@api_view(["POST"])
def start_retrieval(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """The import goes on to `preview`, or back to `picking` if the server fails; its `outcome` then says why."""
    batch = access.get_import_or_404(request, study_id, batch_id)
    queries.start_retrieval(batch, access.get_authenticated_user(request), based_on=get_base_version(request))
    return Response(ImportSerializer(batch).data, 202)


@extend_schema(request=InboxDeletionSerializer, responses=DeskSerializer)
@api_view(["POST"])
def delete_inbox_series(request: Request, study_id: UUID, batch_id: UUID) -> Response:
    """Delete series permanently from the inbox that this import reads, for all of its users."""
    batch = access.get_import_or_404(request, study_id, batch_id)
    uids = get_validated_data(InboxDeletionSerializer, request)["uids"]
    inbox.delete_series(batch, access.get_authenticated_user(request), uids)
    return _build_query_response(request, batch)
