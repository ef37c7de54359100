"""Django settings. Importing this module creates no file, so file commands need no home directory."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

import dj_database_url
from django.utils.functional import lazy

from readerstudy.core import home
from readerstudy.site.oidc_settings import read_oidc_settings
from readerstudy.site.service_urls import read_service_url

HOME = home.HOME
PACKAGE = Path(__file__).parent.parent
# Templates and static files are inside the package in a wheel, and next to it in a checkout.
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent

SECRET_KEY = lazy(home.get_or_create_secret, str)("secret.key")
PATIENT_HASH_KEY = lazy(home.get_or_create_secret, str)("patient-hash.key")
AUDIT_KEY = lazy(home.get_or_create_secret, str)("audit.key")

LOCAL_URL = "http://localhost:8000"
PUBLIC_URL = os.environ.get("READERSTUDY_URL", "").rstrip("/")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.lower().startswith("https:"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    SECURE_REDIRECT_EXEMPT = [r"^health/$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "readerstudy",
    "correction",
    "analysis",
    "analysis.phantom_checks",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "readerstudy.core.middleware.add_security_headers",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "readerstudy.core.middleware.AppendSlashMiddleware",
    "readerstudy.core.middleware.UploadLimitMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "readerstudy.accounts.sessions.reject_password_sessions",
    "allauth.account.middleware.AccountMiddleware",
    "readerstudy.core.middleware.LoginRedirectMiddleware",
    "readerstudy.core.middleware.activate_user_time_zone",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "readerstudy.core.error_handlers.ErrorResponseMiddleware",
]
ROOT_URLCONF = "readerstudy.site.urls"
CSRF_FAILURE_VIEW = "readerstudy.core.error_handlers.handle_csrf_failure"
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
# The design form sends about 12 fields for each of 100 items, and for each deleted row too.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "readerstudy.accounts.context_processors.get_sso_context",
            ]
        },
    }
]

DATABASES: dict[str, dict[str, Any]] = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": HOME / "readerstudy.sqlite3",
        "CONN_MAX_AGE": None,
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
        },
    }
}
if _database_url := read_service_url("READERSTUDY_DATABASE_URL", ["postgresql", "postgres"]):
    if not find_spec("psycopg"):
        raise SystemExit("PostgreSQL needs readerstudy's `server` extra.")
    DATABASES["default"] = dict(dj_database_url.parse(_database_url, conn_max_age=None, conn_health_checks=True))
    DATABASES["default"]["OPTIONS"] = {"connect_timeout": 10, **DATABASES["default"].get("OPTIONS", {})}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_USER_MODEL = "readerstudy.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]
PASSWORD_RESET_TIMEOUT = 24 * 3600
LOGIN_URL = LOGOUT_REDIRECT_URL = "readerstudy:login"
LOGIN_REDIRECT_URL = "readerstudy:home"

ACCOUNT_ADAPTER = "readerstudy.accounts.adapter.AccountAdapter"
ACCOUNT_FORMS = {"login": "readerstudy.accounts.forms.LoginForm"}
ACCOUNT_AUTHENTICATED_LOGIN_REDIRECTS = False  # The viewer links to the login page if another user is logged in.
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
# Limits are per account and never per IP address, which all users share behind a hospital proxy.
ACCOUNT_RATE_LIMITS = {"login_failed": "10/15m/key", "reset_password": "10/15m/key", "login": "", "reauthenticate": ""}
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "readerstudy_cacheentry",
        "OPTIONS": {"MAX_ENTRIES": 100_000},  # Culling would lift rate limits.
    }
}
MFA_FORMS = {"authenticate": "readerstudy.accounts.forms.CodeForm"}
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_TOTP_ISSUER = "readerstudy"
MFA_TOTP_TOLERANCE = 1
SOCIALACCOUNT_ADAPTER = "readerstudy.accounts.sso.discovery.SocialAccountAdapter"

_oidc = read_oidc_settings()
OIDC_ISSUER, OIDC_CLIENT_ID, OIDC_CLIENT_SECRET = _oidc.issuer, _oidc.client_id, _oidc.client_secret
OIDC_NAME, OIDC_REQUIRED = _oidc.name, _oidc.is_required

STATIC_URL = "/static/"
STATICFILES_DIRS: list[Path | tuple[str, Path]] = [ASSETS / "static"]
if (plotly := find_spec("plotly")) and plotly.origin:
    STATICFILES_DIRS.append(("plotly", Path(plotly.origin).parent / "package_data"))
WHITENOISE_USE_FINDERS = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "rest_framework.authentication.SessionAuthentication",
        "readerstudy.accounts.authentication.BearerTokenAuthentication",
    ],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "readerstudy.core.api_helpers.IgnoreAcceptNegotiation",
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_PAGINATION_CLASS": "readerstudy.core.api_helpers.DefaultPagination",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DEFAULT_PERMISSION_CLASSES": [
        "rest_framework.permissions.IsAuthenticated",
        "readerstudy.core.api_fields.DeclaredFieldsOnly",
    ],
    "EXCEPTION_HANDLER": "readerstudy.site.api_errors.handle_api_exception",
    "DEFAULT_PARSER_CLASSES": ["readerstudy.core.api_parsers.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
}
SPECTACULAR_SETTINGS = {
    "TITLE": "readerstudy",
    "VERSION": "1",
    "COMPONENT_SPLIT_REQUEST": True,
    "POSTPROCESSING_HOOKS": ["readerstudy.core.api_helpers.add_error_schema"],
    "SCHEMA_PATH_PREFIX": r"/api(/studies/\{study_id\}(?=/.))?",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
}

CELERY_BROKER_URL = read_service_url("READERSTUDY_BROKER_URL") or f"sqla+sqlite:///{HOME / 'broker.sqlite3'}"
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True  # Affects no task here, but suppresses a warning.
if CELERY_BROKER_URL.startswith("redis"):
    if not find_spec("redis"):
        raise SystemExit("Redis needs readerstudy's `server` extra.")
    # A request that enqueues a job must not block on an unavailable broker.
    CELERY_BROKER_TRANSPORT_OPTIONS = {"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 5}

# smtp://user:password@host:587 (with STARTTLS), smtps://... (TLS), or smtp+plain://... for a relay without TLS.
_smtp = urlsplit(read_service_url("READERSTUDY_SMTP_URL", ["smtp", "smtps", "smtp+plain"], requires_host=True))
EMAIL_HOST = _smtp.hostname or ""
EMAIL_PORT = _smtp.port or {"smtp": 587, "smtps": 465}.get(_smtp.scheme, 25)
EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = unquote(_smtp.username or ""), unquote(_smtp.password or "")
EMAIL_USE_SSL = _smtp.scheme == "smtps"
EMAIL_USE_TLS = _smtp.scheme not in ("smtps", "smtp+plain")
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = os.environ.get("READERSTUDY_MAIL_FROM", "readerstudy@localhost")

# The limits on one run of an uploaded ONNX network.
ONNX_TIMEOUT_SECONDS = int(os.environ.get("READERSTUDY_ONNX_TIMEOUT_SECONDS") or 3600)
ONNX_MEMORY_GIB = int(os.environ.get("READERSTUDY_ONNX_MEMORY_GIB") or 16)

TIME_ZONE = os.environ.get("READERSTUDY_TIME_ZONE") or "UTC"
try:
    ZoneInfo(TIME_ZONE)
except (KeyError, OSError, ValueError):
    raise SystemExit(f"READERSTUDY_TIME_ZONE must be a name such as Europe/Berlin, not {TIME_ZONE!r}.") from None
USE_I18N = False
FORMAT_MODULE_PATH = "readerstudy.site.formats"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {
        "django": {"handlers": ["console"], "level": "ERROR"},
        "readerstudy": {"handlers": ["console"], "level": "WARNING", "propagate": False},
    },
}
