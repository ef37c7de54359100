"""Sending email through the configured SMTP server."""

import logging
from dataclasses import dataclass

from django.conf import settings
from django.core.mail import send_mail


@dataclass(frozen=True)
class ReminderEmail:
    subject: str
    body: str


def is_email_configured() -> bool:
    return bool(settings.EMAIL_HOST)


class EmailError(Exception):
    """An email delivery failure. The message is the cause, without addresses or the server's reply text."""


def send_email(email: ReminderEmail, recipient: str) -> None:
    try:
        send_mail(" ".join(email.subject.split()), email.body, None, [recipient])
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        logging.getLogger(__name__).warning("An email could not be sent: %s", cause)
        raise EmailError(cause) from error
