from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from readerstudy.accounts import access
from readerstudy.accounts.reauthentication import reauthenticate_user
from readerstudy.cases import erased
from readerstudy.core.api_consequences import AcknowledgementSerializer, build_preview_response, document_preview
from readerstudy.core.api_helpers import get_validated_data
from readerstudy.core.consequences import check_acknowledged
from readerstudy.erasure import patients, studies
from readerstudy.jobs.api import JobSerializer


class PasswordConfirmationSerializer(AcknowledgementSerializer):
    password = serializers.CharField(
        trim_whitespace=False,
        write_only=True,
        default="",
        help_text="The caller's own. With single sign-on, confirm your login instead",
    )


class ErasedCaseSerializer(serializers.Serializer):
    study = serializers.UUIDField(source="study_id")
    case = serializers.CharField(source="label")


class ErasureSerializer(serializers.Serializer):
    cases = ErasedCaseSerializer(many=True, help_text="Only those of studies that the caller can see")
    is_cleanup_pending = serializers.BooleanField(help_text="A worker has yet to remove some bytes from the disk")


def _get_acknowledged_keys(request: Request) -> list[str]:
    """Return the request's `acknowledged`. Raise InputError if reauthentication fails."""
    validated_data = get_validated_data(PasswordConfirmationSerializer, request)
    reauthenticate_user(access.get_authenticated_user(request), validated_data["password"])
    return validated_data["acknowledged"]


@document_preview
@extend_schema(methods=["POST"], request=PasswordConfirmationSerializer, responses=ErasureSerializer)
@api_view(["GET", "POST"])
def erase_patient(request: Request, study_id: UUID, label: str) -> Response:
    """Erase the case's patient in every study on the server."""
    case, user = access.get_editable_case_or_404(request, study_id, label), access.get_authenticated_user(request)
    if request.method != "POST":
        return build_preview_response(patients.describe_patient_erasure(case, user))
    result = patients.erase_patient(case, user, acknowledged=_get_acknowledged_keys(request))
    return Response(ErasureSerializer(result).data)


@extend_schema(request=None, responses={204: None})
@api_view(["POST"])
def confirm_other_patient(request: Request, study_id: UUID, label: str) -> Response:
    """Record that the case's patient is not the one with the same id who was erased in another study."""
    case = access.get_editable_case_or_404(request, study_id, label)
    erased.confirm_other_patient(case, access.get_authenticated_user(request))
    return Response(status=204)


@document_preview
@extend_schema(methods=["POST"], request=PasswordConfirmationSerializer, responses={202: JobSerializer})
@api_view(["GET", "POST"])
def delete_study(request: Request, study_id: UUID) -> Response:
    """Delete a finished study. Access ends at once, and the job removes its data."""
    study = access.get_coordinated_study_or_404(request, study_id)
    consequences = studies.describe_study_deletion(study)
    if request.method != "POST":
        return build_preview_response(consequences)
    check_acknowledged(consequences, _get_acknowledged_keys(request))
    job = studies.enqueue_study_deletion(study, access.get_authenticated_user(request))
    return Response(JobSerializer(job).data, status=202)
