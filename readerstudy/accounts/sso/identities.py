"""Links between accounts and identities at the provider. An identity is an issuer and a subject, and nothing else."""

import time
from dataclasses import asdict, dataclass

from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.models import User

PENDING_IDENTITY_KEY = "sso_pending_identity"
PENDING_IDENTITY_SECONDS = 30 * 60


@dataclass(frozen=True)
class Identity:
    """The verified claims of an ID token. `username` and `email` are only for display and form defaults."""

    issuer: str
    subject: str
    username: str = ""
    email: str = ""

    @property
    def label(self) -> str:
        return self.username or self.email or self.subject


def get_links() -> QuerySet[SocialAccount]:
    """Return the links to the configured issuer. Those to an earlier issuer are ignored."""
    return SocialAccount.objects.filter(provider=settings.OIDC_ISSUER)


def get_link_label(user: User) -> str:
    """Return the `Identity.label` that `user` is linked to, or an empty string."""
    link = get_links().filter(user=user).first()
    return link.extra_data["label"] if link else ""


def find_user(identity: Identity) -> User | None:
    return User.objects.filter(socialaccount__provider=identity.issuer, socialaccount__uid=identity.subject).first()


@transaction.atomic
def link_identity(user: User, identity: Identity) -> None:
    User.objects.select_for_update().get(id=user.id)
    if label := get_link_label(user):
        raise InputError(f"Your account is already linked to {label}.")
    try:
        SocialAccount.objects.create(
            user=user, provider=identity.issuer, uid=identity.subject, extra_data={"label": identity.label}
        )
    except IntegrityError:
        raise InputError(f"{identity.label} is already linked to another account on this server.") from None
    audit.record(audit.Action.SSO_LINKED, study=None, user=user, issuer=identity.issuer, subject=identity.subject)


@transaction.atomic
def unlink_identity(user: User, *, actor: User | None) -> None:
    """Delete the link of `user`. `actor` is None for the administrator."""
    link = get_links().select_for_update().filter(user=user).first()
    if link is None:
        raise InputError(f"{user.username} is not linked to single sign-on.")
    detail = {"username": user.username, "issuer": link.provider, "subject": link.uid}
    audit.record(audit.Action.SSO_UNLINKED, study=None, user=actor, **detail)
    link.delete()


def store_pending_identity(request: HttpRequest, identity: Identity, invitation_path: str) -> None:
    """Store an `identity` that has no account, so that the page at `invitation_path` can create one for it."""
    request.session.cycle_key()
    request.session[PENDING_IDENTITY_KEY] = {
        "identity": asdict(identity),
        "path": invitation_path,
        "expires_at": time.time() + PENDING_IDENTITY_SECONDS,
    }


def get_pending_identity(request: HttpRequest) -> Identity | None:
    """Return the unexpired identity that was stored for `request.path`."""
    entry = request.session.get(PENDING_IDENTITY_KEY)
    if entry and entry["path"] == request.path and time.time() < entry["expires_at"]:
        return Identity(**entry["identity"])
    return None
