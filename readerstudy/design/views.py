"""Creating, editing, copying and exporting a study's design."""

import json
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core.concurrency import ConflictError
from readerstudy.core.view_helpers import build_download_response, flash_errors, get_post_data
from readerstudy.design import protocol, studies
from readerstudy.design.forms import DesignForms, NewStudyForm


def create_study(request: HttpRequest) -> HttpResponse:
    user = access.get_study_creator_or_404(request)
    form = NewStudyForm(get_post_data(request), request.FILES or None)
    if form.is_valid():
        with flash_errors(request):
            study = studies.create_study(user, form.get_design(), name=form.cleaned_data["name"])
            return redirect("readerstudy:study", study.id)
    return render(request, "design/new_study.html", {"form": form})


def edit_design(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    forms = DesignForms(study, get_post_data(request))
    context: dict[str, object] = {"study": study, "forms": forms, "conflict": None}
    if forms.is_valid():
        try:
            protocol.apply_protocol(
                study, forms.get_design(), access.get_authenticated_user(request), base_version=forms.base_version
            )
        except ConflictError as error:
            study.refresh_from_db()
            current_version, differences = (
                protocol.compute_design_hash(study),
                forms.list_differences(protocol.serialize_design(study)),
            )
            context |= {"conflict": error, "current_version": current_version, "differences": differences}
        except InputError as error:
            messages.error(request, str(error))
        else:
            messages.success(request, "Design saved.")
            return redirect("readerstudy:design", study_id)
    return render(request, "design/design.html", context)


def download_protocol(request: HttpRequest, study_id: UUID) -> HttpResponse:
    content = json.dumps(
        protocol.export_protocol(access.get_reviewable_study_or_404(request, study_id)), indent=2, ensure_ascii=False
    )
    return build_download_response(content.encode(), "protocol.json", "application/json")


@require_POST
def copy_study(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    with flash_errors(request, "This is the copy. It has the design, but no cases or people."):
        study = studies.copy_study(study, access.get_authenticated_user(request))
    return redirect("readerstudy:design", study.id)
