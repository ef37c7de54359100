from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from analysis import case_tables, history, plans
from analysis.forms import PlanForm
from readerstudy.accounts.access import get_authenticated_user, get_unblinded_study_or_404
from readerstudy.common.errors import InputError


@require_http_methods(["GET", "POST"])
def edit_plan(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = get_unblinded_study_or_404(request, study_id)
    form = PlanForm(request.POST or None, study)
    if form.is_valid():
        cleaned_data = form.cleaned_data
        try:
            plans.change_plan(
                study,
                get_authenticated_user(request),
                form.build_plan(),
                base_version=cleaned_data["based_on"],
                reason=cleaned_data["reason"],
            )
        except InputError as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, "The plan is saved.")
            return redirect("analysis:plan", study.id)
    columns = case_tables.describe_columns(study)
    context = {
        "study": study,
        "form": form,
        "columns": columns,
        "truth_columns": [column for column in columns if column.item_key],
        "history": history.list_entries(study),
    }
    return render(request, "analysis/plan.html", context)
