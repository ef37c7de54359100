"""The page that precedes an irreversible action."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Generic, TypeVar

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from readerstudy.common.errors import InputError
from readerstudy.core.concurrency import lock_study
from readerstudy.core.consequences import Consequence, UnacknowledgedError, check_acknowledged
from readerstudy.models import Study

Subject = TypeVar("Subject")


class VersionForm(forms.Form):
    """Passes the originating page's version, `based_on`, through the confirmation page."""

    based_on = forms.CharField(required=False, widget=forms.HiddenInput)


@dataclass(frozen=True)
class Confirmation(Generic[Subject]):
    """A confirmation page. `describe` maps the subject of the action, usually a study, to its consequences.

    `cancel_url` is also the redirect target if the action is rejected.
    """

    title: str
    button: str
    cancel_url: str
    describe: Callable[[Subject], list[Consequence]]
    form: forms.BaseForm | None = None

    def handle_request(
        self: "Confirmation[Study]", request: HttpRequest, study: Study, perform_action: Callable[[], HttpResponse]
    ) -> HttpResponse:
        """Render the page or, on POST, call `perform_action` under the study lock if its effects are acknowledged."""
        return self._handle_request(request, study, perform_action, acquire_lock=lock_study)

    def handle_request_without_lock(
        self, request: HttpRequest, subject: Subject, perform_action: Callable[[], HttpResponse]
    ) -> HttpResponse:
        """Run `handle_request` without locking. `perform_action` must open its own transactions and validate state."""
        return self._handle_request(request, subject, perform_action, acquire_lock=nullcontext)

    def _handle_request(
        self,
        request: HttpRequest,
        subject: Subject,
        perform_action: Callable[[], HttpResponse],
        *,
        acquire_lock: Callable[[Subject], AbstractContextManager[Subject]],
    ) -> HttpResponse:
        if request.method == "POST" and (self.form is None or self.form.is_valid()):
            acknowledged = request.POST.getlist("acknowledged")
            try:
                with acquire_lock(subject) as subject:
                    # Non-empty `acknowledged` comes from this page, which is stale unless it has all current keys.
                    check_acknowledged(self.describe(subject), acknowledged, require_all=bool(acknowledged))
                    return perform_action()
            except UnacknowledgedError:
                if acknowledged:
                    messages.warning(request, "Nothing was done: the study has changed. Check the effects again.")
            except InputError as error:
                messages.error(request, str(error))
                return redirect(self.cancel_url)
        if not (consequences := self.describe(subject)):
            return redirect(self.cancel_url)
        study = subject if isinstance(subject, Study) else None
        return render(request, "core/confirm.html", {"study": study, "consequences": consequences, **vars(self)})
