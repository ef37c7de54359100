from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from analysis import pilots
from analysis.pilots import PilotOptions
from analysis.power_form import PowerForm
from analysis.report.sizing import build_sample_size_report, build_stated_variances, load_pilot_variances
from analysis.stats import Sizing
from analysis.stats.endpoints.registry import get_endpoint
from readerstudy.accounts.access import get_authenticated_user
from readerstudy.common.errors import InputError


@require_http_methods(["GET", "POST"])
def calculate_power(request: HttpRequest) -> HttpResponse:
    form = PowerForm(request.POST or None, request.FILES or None, get_authenticated_user(request))
    options, context = PilotOptions(), {}
    if form.is_bound:
        try:
            context = _build_power_context(form, options)
        except InputError as error:
            form.add_error(None, str(error))
    form.populate_choices(options)
    return render(request, "analysis/power.html", {"form": form, "answer": None, **context})


def _build_power_context(form: PowerForm, options: PilotOptions) -> dict[str, Any]:
    """Return the template variables `answer` and `source`, or {} if `form` is invalid."""
    ratings, cases = form.select_pilot()
    is_valid, values, pilot = form.is_valid(), form.cleaned_data, None
    if ratings:
        pilot = pilots.load_file_pilot(ratings, cases, form.get_choices(), options)
    elif values.get("pilot_study"):
        pilot = pilots.load_study_pilot(form.studies.get(id=values["pilot_study"]), form.get_choices(), options)
    if not is_valid:
        return {}
    if pilot:
        variances, source = load_pilot_variances(pilot, values["effect"], values["margin"])
        form.fill_variances(variances)
        source += " They are filled in below; edit them to calculate without the pilot."
    elif None in (stated_variances := form.get_stated_variances()).values():
        raise InputError("Choose a pilot study, or state all six figures of the variances.")
    else:
        variances, source = build_stated_variances(
            stated_variances, get_endpoint(values["endpoint"]), values["effect"], values["margin"]
        )
    sizing = Sizing(
        variances=variances,
        effect=values["effect"],
        margin=values["margin"],
        alpha=values["alpha"],
        random_readers=values["fixed"] != "readers",
        random_cases=values["fixed"] != "cases",
    )
    report = build_sample_size_report(sizing, readers=values["readers"], cases=values["cases"], target=values["target"])
    return {"answer": report, "source": source}
