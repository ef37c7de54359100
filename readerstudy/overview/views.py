"""The list of studies, and a study's overview."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from readerstudy.accounts import access
from readerstudy.core import email
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.view_helpers import build_download_response, build_public_url
from readerstudy.launch import known_scans
from readerstudy.launch.schedule import count_sessions
from readerstudy.models import Role, Study
from readerstudy.models.people import PANEL_ROLES
from readerstudy.overview.discarding import describe_draft_discard, discard_draft
from readerstudy.overview.preparation import compute_preparation
from readerstudy.reading import progress, reminders
from readerstudy.reading.calendars import build_calendar_file
from readerstudy.reading.consequences import describe_reading_end
from readerstudy.reading.coverage import describe_uncovered_cases
from readerstudy.reading.display_checks import summarize_display_checks
from readerstudy.reading.late_answers import list_late_answers
from readerstudy.reading.sessions import end_reading, get_active_readers
from readerstudy.reading.timeline import build_timeline


def list_studies(request: HttpRequest) -> HttpResponse:
    return render(request, "overview/home.html", {"members": access.get_active_memberships(request)})


def show_overview(request: HttpRequest, study_id: UUID) -> HttpResponse:
    member = access.get_member_or_404(request, study_id, tuple(Role))
    study = member.study
    if study.is_imported:
        return redirect("analysis:imported-study", study_id)
    if member.role == Role.REVIEWER:
        if access.can_see_results(member):
            return redirect("analysis:results", study_id)
        return render(request, "overview/reviewer_study.html", {"study": study})
    if member.role in PANEL_ROLES:
        return redirect("readerstudy:expert" if member.role == Role.EXPERT else "readerstudy:adjudication", study_id)
    if member.role == Role.READER:
        sessions = progress.compute_reader_progress(study, member).get(member)
        return render(request, "overview/reader_study.html", {"study": study, "sessions": sessions})
    cases, progress_by_reader = study.cases.analysed(), progress.compute_reader_progress(study)
    all_sessions = [session_progress for sessions in progress_by_reader.values() for session_progress in sessions]
    reminder_sessions = [session_progress for session_progress in all_sessions if session_progress.needs_reminder]
    context = {
        "study": study,
        "arms": study.arms.all(),
        "case_count": cases.count(),
        "reader_count": get_active_readers(study).count(),
        "session_count": count_sessions(study),
        "timeline": build_timeline(progress_by_reader),
        "projected_end": progress.compute_projected_end(progress_by_reader),
        "reminders": [
            (session_progress, reminders.build_reminder(session_progress.session, build_public_url(request)))
            for session_progress in reminder_sessions
        ],
        "sends_email": email.is_email_configured(),
        "late_answers": list_late_answers(study),
        "display_checks": summarize_display_checks(study),
        "unreadable_reads": progress.get_unreadable_reads(study),
        "can_manage_reading": study.state == Study.State.OPEN and member.role == Role.COORDINATOR,
    }
    if study.is_draft:
        context["preparation"] = compute_preparation(study)
    if context["can_manage_reading"]:
        failures = reminders.get_email_failures(study)
        reader_labels = [session_progress.session.reader.label for session_progress in reminder_sessions]
        context |= {
            "known_cases": known_scans.find_unacknowledged_cases(study),
            "email_failures": [failures[label] for label in reader_labels if label in failures],
            "uncovered_cases": describe_uncovered_cases(study),
            "has_sessions_left": any(session_progress.state != "closed" for session_progress in all_sessions),
        }
    return render(request, "overview/overview.html", context)


def download_calendar(request: HttpRequest, study_id: UUID) -> HttpResponse:
    member = access.get_member_or_404(request, study_id)
    study_url = build_public_url(request, reverse("readerstudy:study", args=[study_id]))
    content = build_calendar_file(
        member.study, reader=member if member.role == Role.READER else None, study_url=study_url
    )
    return build_download_response(content, "sessions.ics", "text/calendar; charset=utf-8")


def end_study(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study, overview_url = (
        access.get_coordinated_study_or_404(request, study_id),
        reverse("readerstudy:study", args=[study_id]),
    )

    def perform_action() -> HttpResponse:
        end_reading(study, access.get_authenticated_user(request))
        return redirect(overview_url)

    return Confirmation("End reading?", "End reading", overview_url, describe_reading_end).handle_request(
        request, study, perform_action
    )


def discard_study(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study, design_url = (
        access.get_coordinated_study_or_404(request, study_id),
        reverse("readerstudy:design", args=[study_id]),
    )

    def perform_action() -> HttpResponse:
        discard_draft(study, access.get_authenticated_user(request))
        messages.success(request, "The draft is discarded.")
        return redirect("readerstudy:home")

    confirmation = Confirmation("Discard this draft?", "Discard draft", design_url, describe_draft_discard)
    return confirmation.handle_request(request, study, perform_action)
