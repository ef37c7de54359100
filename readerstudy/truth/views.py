"""The pages of a study's lesions, and of its experts' verdicts."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.cases.overlays.store import MAX_UPLOAD_BYTES
from readerstudy.common.text import format_count
from readerstudy.core.middleware import limit_upload_size
from readerstudy.core.view_helpers import flash_errors, get_cleaned_data, get_post_data
from readerstudy.models import Role, Study
from readerstudy.truth import lesions, panel, uploads
from readerstudy.truth.forms import LesionUploadForm, ReasonForm


@limit_upload_size(MAX_UPLOAD_BYTES, uploads.UPLOAD_SIZE_ERROR)
def show_lesions(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    form = LesionUploadForm(study, get_post_data(request))
    if request.method == "POST":
        with flash_errors(request):
            result = uploads.upload_lesions(
                study,
                access.get_authenticated_user(request),
                table=request.FILES.get("table"),
                masks=request.FILES.getlist("masks"),
                **get_cleaned_data(form),
            )
            messages.success(request, f"Stored the lesions of {format_count(len(result.cases), 'case')}.")
            if result.unmatched:
                # Messages are stored in the session, and a name may identify a patient.
                messages.warning(request, f"Left out: {format_count(len(result.unmatched), 'name')} with no case.")
            return redirect("readerstudy:lesions", study_id)
    items, truths = list(lesions.select_marks_items(study)), lesions.load_truths(study)
    rows = [(case, [truths.get((case.label, item.key)) for item in items]) for case in study.cases.analysed()]
    return render(request, "truth/lesions.html", {"study": study, "form": form, "items": items, "rows": rows})


def show_verdicts(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    form = ReasonForm(get_post_data(request))
    if request.method == "POST":
        with flash_errors(request):
            labels = panel.store_verdicts(
                study,
                access.get_authenticated_user(request),
                base_version=request.POST.get("based_on"),
                **get_cleaned_data(form),
            )
            messages.success(request, f"Stored the truth of {format_count(len(labels), 'case')}.")
            return redirect("readerstudy:verdicts", study_id)
    verdicts = panel.list_verdicts(study)
    unstored_truths, stored_truths = panel.find_unstored_truths(study, verdicts), lesions.load_truths(study)
    roles = list(study.members.filter(active=True).values_list("role", flat=True))
    context = {
        "study": study,
        "form": form,
        "rules": Study.TruthRule.choices,
        "expert_count": roles.count(Role.EXPERT),
        "lacks_adjudicator": Role.ADJUDICATOR not in roles and any(verdict.needs_adjudicator for verdict in verdicts),
        "version": panel.compute_verdicts_version(verdicts),
        "unstored_count": len(unstored_truths),
        "replaced_count": len(unstored_truths.keys() & stored_truths.keys()),
        "rows": [(verdict, stored_truths.get((verdict.case, verdict.item.key))) for verdict in verdicts],
    }
    return render(request, "truth/verdicts.html", context)


@require_POST
def change_truth_rule(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    with flash_errors(request, "The rule is saved."):
        panel.set_truth_rule(study, request.POST.get("rule"), access.get_authenticated_user(request))
    return redirect("readerstudy:verdicts", study_id)
