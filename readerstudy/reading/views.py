"""Views for a reader's session and read pages."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_POST

from readerstudy.accounts.access import ReadErasedError, ReaderWithdrawnError, get_read_or_404, get_session_or_404
from readerstudy.core.view_helpers import flash_errors
from readerstudy.reading import aided, blinded, display_checks, sessions


def handle_access_errors(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            return view(request, **arguments)
        except sessions.SessionLockedError as error:
            return render(request, "reading/locked.html", {"reason": error}, status=423)
        except ReaderWithdrawnError as withdrawal_error:
            return render(request, "reading/locked.html", {"reason": withdrawal_error}, status=404)
        except ReadErasedError as erasure_error:
            messages.info(request, str(erasure_error))
            return redirect("readerstudy:session", erasure_error.session_id)

    return wrapper


@handle_access_errors
def show_session(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session_or_404(request, session_id)
    sessions.check_session_open(session)
    study = session.reader.study
    context = {
        "study": study,
        "session": session,
        "reads": session.reads.due(),
        "next_read": session.reads.unfinished().first(),
        "is_started": session.reads.exclude(last_seen_at=None).exists(),
        "display_check": display_checks.get_latest_display_check(session),
    }
    return render(request, "reading/session.html", context)


@ensure_csrf_cookie
@handle_access_errors
def show_display_check(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session_or_404(request, session_id)
    sessions.check_session_open(session)
    context = {"session": session, "patches": display_checks.generate_patches()}
    return render(request, "reading/display_check.html", context)


@require_POST
@handle_access_errors
def close_session(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session_or_404(request, session_id)
    with flash_errors(request, f"{session.title} is closed. Thank you."):
        sessions.close_session(session)
    return redirect("readerstudy:study", session.reader.study_id)


@ensure_csrf_cookie
@handle_access_errors
def show_read(request: HttpRequest, read_id: UUID) -> HttpResponse:
    read = get_read_or_404(request, read_id)
    try:
        return render(request, "reading/read.html", {"read": blinded.serialize_read(read)})
    except aided.OverlayWithheldError as error:
        return redirect("readerstudy:read", error.unaided_read.id)
    except sessions.CaseExcludedError as error:
        messages.info(request, str(error))
        return redirect("readerstudy:session", read.session_id)
