"""iCalendar export of reading sessions."""

from datetime import timedelta

from django.utils import timezone

from readerstudy.models import Member, Study
from readerstudy.reading.progress import compute_reader_progress


def build_calendar_file(study: Study, *, reader: Member | None, study_url: str) -> bytes:
    """Return the unclosed sessions of `reader`, or of all readers if None, as an iCalendar file.

    Event UIDs are stable, so importing a newer file updates existing events.
    """
    from icalendar import Calendar, Event

    now = timezone.now()
    calendar = Calendar({"prodid": "-//readerstudy//EN", "version": "2.0"})
    for member, sessions in compute_reader_progress(study, reader).items():
        for progress in sessions:
            if progress.state == "closed":
                continue
            event, is_projected = Event(), progress.state == "waiting"
            reader_suffix = "" if reader else f" ({member.name})"
            suffix = ", projected" if is_projected else ""
            event.add("uid", f"{progress.session.id}@readerstudy")
            event.add("dtstamp", now)
            event.add("sequence", int((now - study.created_at) / timedelta(minutes=1)))
            event.add("summary", f"{study.name}: {progress.session.title.lower()}{reader_suffix}{suffix}")
            event.add("dtstart", timezone.localdate(progress.start))
            event.add("dtend", timezone.localdate(progress.due) + timedelta(days=1))
            event.add("description", f"{progress.explanation}\n{study_url}")
            event.add("status", "TENTATIVE" if is_projected else "CONFIRMED")
            event.add("transp", "TRANSPARENT")
            calendar.add_component(event)
    return calendar.to_ical()
