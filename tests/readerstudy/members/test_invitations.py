import re
from datetime import timedelta

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from readerstudy.members import membership
from readerstudy.models import Invitation, User
from tests.factories import PASSWORD

NEW_ACCOUNT = {"username": "newcomer", "password1": PASSWORD, "password2": PASSWORD}


@pytest.fixture
def create_invitation(draft):
    def create_invitation_link(role="reader"):
        client = Client()
        client.force_login(draft.coordinator)
        page = client.post(
            reverse("readerstudy:people", args=[draft.study.id]), {"name": "N", "role": role}, follow=True
        )
        return re.search(r"/join/[\w-]+/", page.text).group()

    return create_invitation_link


def test_a_link_creates_exactly_one_account(draft, create_invitation, client):
    link = create_invitation()
    client.post(link, NEW_ACCOUNT)
    user = User.objects.get(username="newcomer")
    assert (user.memberships.get().label, user.may_create_studies) == ("R3", False)
    assert Client().post(link, {**NEW_ACCOUNT, "username": "second"}).status_code == 404
    assert not User.objects.filter(username="second").exists()


def test_a_link_expires(create_invitation, client):
    link = create_invitation()
    Invitation.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert client.get(link).status_code == 404


def test_a_new_link_replaces_the_old(draft, create_invitation, client):
    link = create_invitation()
    membership.create_invitation_token(draft.study.members.get(name="N"))
    assert client.get(link).status_code == 404


@pytest.mark.parametrize(
    ("current_role", "role"),
    [("coordinator", "reader"), ("statistician", "reader"), ("reader", "coordinator"), ("reader", "statistician")],
)
def test_a_reader_can_have_no_other_role(draft, create_invitation, client, current_role, role):
    user = getattr(draft, current_role)
    client.force_login(user)
    assert "cannot hold two roles" in client.post(create_invitation(role)).text
    assert user.memberships.get().role == current_role


def test_an_unblinded_former_member_cannot_rejoin_as_a_reader(draft, create_invitation, client):
    membership.remove_member(draft.statistician.memberships.get(), actor=draft.coordinator)
    client.force_login(draft.statistician)
    assert client.get(reverse("readerstudy:cases", args=[draft.study.id])).status_code == 404
    assert "You were a statistician" in client.post(create_invitation()).text


def test_a_removed_statistician_can_rejoin_as_a_coordinator(draft, create_invitation, client):
    membership.remove_member(draft.statistician.memberships.get(), actor=draft.coordinator)
    client.force_login(draft.statistician)
    client.post(create_invitation("coordinator"))
    assert client.get(reverse("readerstudy:people", args=[draft.study.id])).status_code == 200


def test_the_first_link_creates_an_account_that_can_create_the_papers_study(db, client):
    client.post(reverse("readerstudy:join", args=[membership.create_invitation_token(None)]), NEW_ACCOUNT)
    client.post(reverse("readerstudy:new-study"), {"template": "portable-ct", "name": "Portable CT"})
    study = User.objects.get().memberships.get().study
    assert [arm.key for arm in study.arms.all()] == ["motion", "corrected", "reference"]
    assert [item.role for item in study.items.all()] == ["quality"] * 4 + ["lesion"] * 8
    assert study.washout_days == 14
