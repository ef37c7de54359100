"""Read-only checks of the database, broker, workers, disk, mail server, single sign-on and each PACS."""

import os
import shutil
import smtplib
import sqlite3
import ssl
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.core import mail
from django.db import Error, connection
from django.db.migrations.executor import MigrationExecutor
from kombu.exceptions import OperationalError

from readerstudy.accounts.sso import discovery
from readerstudy.common.diagnostics import CheckResult, CheckStatus
from readerstudy.common.errors import InputError
from readerstudy.core import database, email, pacs_config, pacs_servers
from readerstudy.jobs import job_queue, worker_presence
from readerstudy.jobs.celery_app import app

MIN_FREE_GIB = 1
RECOMMENDED_FREE_GIB = 10
SQLITE_BROKER_PREFIX = "sqla+sqlite:///"


def _format_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _is_sqlite_file_missing() -> bool:
    """Return whether connecting to the database would create it."""
    return connection.vendor == "sqlite" and not Path(connection.settings_dict["NAME"]).exists()


def check_database() -> CheckResult:
    if _is_sqlite_file_missing():
        return CheckResult(
            CheckStatus.WARNING,
            f"{settings.HOME} has no database.",
            "`readerstudy serve` creates it. If you have one, set READERSTUDY_HOME or READERSTUDY_DATABASE_URL.",
        )
    try:
        database.check_home_matches_database()
        executor = MigrationExecutor(connection)
        applied_migrations = database.get_applied_migrations(executor)
        pending_migrations = executor.migration_plan(executor.loader.graph.leaf_nodes())
        name = f"{connection.display_name} {'.'.join(map(str, connection.get_database_version()[:2]))}"
    except InputError as error:
        return CheckResult(CheckStatus.FAILED, str(error))
    except Error as error:
        if connection.vendor == "sqlite":
            remedy = f"Run as the owner of {connection.settings_dict['NAME']}. If it is damaged, restore a backup."
        else:
            remedy = "Start PostgreSQL 14 or later, and check READERSTUDY_DATABASE_URL and the server's pg_hba.conf."
        return CheckResult(CheckStatus.FAILED, f"Cannot use the database: {_format_error(error)}.", remedy)
    if not applied_migrations:
        return CheckResult(CheckStatus.WARNING, f"{name} has no tables.", "`readerstudy serve` creates them.")
    if pending_migrations:
        return CheckResult(
            CheckStatus.FAILED,
            f"{name} has an older version's schema. Pending migrations: {len(pending_migrations)}.",
            "Stop every readerstudy process, then run `readerstudy serve`, which applies them.",
        )
    return CheckResult(CheckStatus.OK, f"{name}, with no pending migration.")


def _check_sqlite_broker(path: Path) -> CheckResult:
    try:
        if path.exists():
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as broker:
                broker.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.Error as error:
        remedy = "Stop readerstudy, delete that file, and start again. No job is lost."
        return CheckResult(CheckStatus.FAILED, f"Cannot read {path}: {error}.", remedy)
    return CheckResult(CheckStatus.OK, "SQLite, in the home directory.")


def check_broker() -> CheckResult:
    if settings.CELERY_BROKER_URL.startswith(SQLITE_BROKER_PREFIX):
        return _check_sqlite_broker(Path(settings.CELERY_BROKER_URL.removeprefix(SQLITE_BROKER_PREFIX)))
    with app.connection(settings.CELERY_BROKER_URL) as broker:
        try:
            broker.ensure_connection(max_retries=0)
        except (OperationalError, *broker.channel_errors) as error:
            remedy = "Start Redis, and check the host, port and password in READERSTUDY_BROKER_URL."
            return CheckResult(CheckStatus.FAILED, f"Cannot connect: {_format_error(error)}.", remedy)
        return CheckResult(CheckStatus.OK, f"Connected to {broker.transport.driver_name} at {broker.host}.")


def check_workers() -> CheckResult:
    if queues := [queue for queue in job_queue.QUEUES if not worker_presence.has_running_worker(queue)]:
        options = " ".join(f"--queue {queue}" for queue in queues)
        return CheckResult(
            CheckStatus.FAILED,
            f"No worker is running for: {', '.join(queues)}.",
            f"Run `readerstudy serve`, or `readerstudy worker {options}`, with READERSTUDY_HOME={settings.HOME}.",
        )
    try:
        stalled_queues = [] if _is_sqlite_file_missing() else job_queue.find_stalled_queues()
    except Error:
        return CheckResult(CheckStatus.WARNING, "Workers run, but their jobs cannot be read.", "Fix the database.")
    if stalled_queues:
        return CheckResult(
            CheckStatus.FAILED,
            f"Workers run, but do not start the jobs of: {', '.join(stalled_queues)}.",
            "Read the workers' log, check their READERSTUDY_DATABASE_URL and their clocks, and restart them.",
        )
    return CheckResult(CheckStatus.OK, f"Running for: {', '.join(job_queue.QUEUES)}.")


def check_disk() -> CheckResult:
    directory = next(path for path in (settings.HOME, *settings.HOME.parents) if os.access(path, os.F_OK))
    if not directory.is_dir():
        return CheckResult(CheckStatus.FAILED, f"{directory} is not a directory.", "Correct READERSTUDY_HOME.")
    # An administrator's configuration files need not be writable.
    state_paths = [path for pattern in ("*/", "*.key", "*.lock", "*.sqlite3*") for path in directory.glob(pattern)]
    for path in [directory, *(state_paths if directory == settings.HOME else [])]:
        if path.name != "lost+found" and not os.access(path, os.R_OK | os.W_OK):
            return CheckResult(
                CheckStatus.FAILED,
                f"This user cannot read and write {path}.",
                f"Run as the user that runs readerstudy, and make that user the owner of {settings.HOME} (chown -R).",
            )
    free_gib = shutil.disk_usage(directory).free / 2**30
    message = f"{free_gib:.1f} GiB free for {settings.HOME}."
    if free_gib >= RECOMMENDED_FREE_GIB:
        return CheckResult(CheckStatus.OK, message)
    status = CheckStatus.FAILED if free_gib < MIN_FREE_GIB else CheckStatus.WARNING
    return CheckResult(status, message, f"Free at least {RECOMMENDED_FREE_GIB} GiB, or move it to a larger disk.")


def _get_mail_remedy(error: Exception) -> str:
    match error:
        case smtplib.SMTPAuthenticationError():
            return "Check the user name and password in READERSTUDY_SMTP_URL, and percent-encode special characters."
        case ssl.SSLCertVerificationError():
            return "Use the host name on the server's certificate, and add its CA to the system's certificate store."
        case smtplib.SMTPSenderRefused() | smtplib.SMTPRecipientsRefused() | smtplib.SMTPDataError() | ValueError():
            return "Check the recipient, and that the server lets this account send as READERSTUDY_MAIL_FROM."
    return (
        "Check the firewall, and the scheme, host and port of READERSTUDY_SMTP_URL: smtp:// is STARTTLS (587), "
        "smtps:// is TLS (465), and smtp+plain:// has no TLS (25)."
    )


def check_mail(recipient: str | None = None) -> CheckResult:
    """Connect to the mail server and log in. Send a test email only if `recipient` is set."""
    if not email.is_email_configured():
        status = CheckStatus.FAILED if recipient else CheckStatus.DISABLED
        return CheckResult(status, "No email is sent.", "For invitations and reminders, set READERSTUDY_SMTP_URL.")
    server = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}"
    try:
        with mail.get_connection() as mail_connection:
            if recipient:
                body = "This test email was sent by `readerstudy doctor`."
                mail.send_mail("readerstudy test", body, None, [recipient], connection=mail_connection)
    except (OSError, ValueError) as error:
        return CheckResult(CheckStatus.FAILED, f"{server}: {_format_error(error)}.", _get_mail_remedy(error))
    message = f"{'Logged in' if settings.EMAIL_HOST_PASSWORD else 'Connected'} to {server}."
    if recipient:
        message += f" It accepted a test email for {recipient}."
    if settings.DEFAULT_FROM_EMAIL.endswith("@localhost"):
        remedy = f"Set READERSTUDY_MAIL_FROM: most servers reject the sender {settings.DEFAULT_FROM_EMAIL}."
        return CheckResult(CheckStatus.WARNING, message, remedy)
    if not settings.PUBLIC_URL:
        return CheckResult(CheckStatus.WARNING, message, "Set READERSTUDY_URL: links in emails point to localhost.")
    return CheckResult(CheckStatus.OK, message)


def check_sso() -> CheckResult:
    if not settings.OIDC_ISSUER:
        return CheckResult(CheckStatus.DISABLED, "Single sign-on is not configured.")
    try:
        discovery.check_provider()
    except InputError as error:
        return CheckResult(CheckStatus.FAILED, str(error))
    redirect_uri = (settings.PUBLIC_URL or settings.LOCAL_URL) + discovery.CALLBACK_PATH
    return CheckResult(CheckStatus.OK, f"{settings.OIDC_ISSUER} responds. The redirect URI is {redirect_uri}")


def check_pacs_file() -> CheckResult:
    path = settings.HOME / pacs_config.FILE_NAME
    try:
        server_names = pacs_servers.list_server_names()
    except InputError as error:
        return CheckResult(CheckStatus.FAILED, str(error), f"Correct {path}: see docs/pacs.md.")
    if not server_names:
        return CheckResult(CheckStatus.DISABLED, f"{path} lists no server.")
    return CheckResult(CheckStatus.OK, f"{path} is valid.")


def check_pacs_server(name: str) -> CheckResult:
    try:
        pacs_servers.check_server_connection(name)
    except InputError as error:
        return CheckResult(CheckStatus.FAILED, f"[{name}] {error}", f"Its settings are in {pacs_config.FILE_NAME}.")
    return CheckResult(CheckStatus.OK, f"[{name}] answers.")
