"""The `arms` section of a protocol."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.db import models

from readerstudy.common.errors import InputError
from readerstudy.design.protocol_fields import build_rows
from readerstudy.models import Arm, ArmSource, Study

ARM_FIELDS = ("key", "name", "role", "side_by_side", "overlay", "images_from")


def serialize_arms(arms: Iterable[Arm]) -> list[dict[str, Any]]:
    return [{name: getattr(arm, name) for name in ARM_FIELDS} for arm in arms]


def build_arms(study: Study, entries: Any) -> list[Arm]:
    return build_rows(study, "arms", Arm, ARM_FIELDS, entries)


def match_renamed_arms(old_arms: list[Arm], new_arms: list[Arm]) -> dict[str, str]:
    """Return the new key by old key of each arm whose key is replaced while its position and role stay."""
    kept_keys = {arm.key for arm in old_arms} & {arm.key for arm in new_arms}
    return {
        old_arm.key: new_arm.key
        for old_arm, new_arm in zip(old_arms, new_arms, strict=False)
        if old_arm.role == new_arm.role and not kept_keys & {old_arm.key, new_arm.key}
    }


def validate_arms(arms: list[Arm]) -> None:
    for role, count in Counter(arm.role for arm in arms).items():
        if count > 1 and role in (Arm.Role.ORIGINAL, Arm.Role.REFERENCE):
            raise InputError(f"Only one arm can have the role {role}. Give the rest the role other.")
    for arm in arms:
        _validate_aided_arm(arm, {other_arm.key for other_arm in arms if not other_arm.overlay})
    followed_keys = sorted(arm.images_from for arm in arms if arm.overlay == Arm.Overlay.SEQUENTIAL)
    if followed_keys and followed_keys != sorted(arm.key for arm in arms if not arm.overlay):
        raise InputError(
            "If one unaided arm is followed straight away by an aided arm, each must be followed by exactly one. "
            "Otherwise the step to the overlay would tell readers which arm they had read."
        )


def _validate_aided_arm(arm: Arm, unaided_keys: set[str]) -> None:
    if arm.overlay and arm.side_by_side:
        raise InputError(f"The {arm.name} arm shows overlays, so it cannot be compared blind side by side.")
    if arm.overlay == Arm.Overlay.SEQUENTIAL and not arm.images_from:
        raise InputError(f"The {arm.name} arm is read straight after another: give that arm's key as images_from.")
    if not arm.images_from:
        return
    if not arm.overlay or arm.role != Arm.Role.OTHER:
        raise InputError(f"The {arm.name} arm shows another arm's images, so it needs an overlay and the role other.")
    if arm.images_from not in unaided_keys:
        raise InputError(
            f"The {arm.name} arm cannot show the images of “{arm.images_from}”: expected the key of an arm without "
            f"overlays ({', '.join(sorted(unaided_keys)) or 'there is none'})."
        )


def check_arm_changes(study: Study, arms: list[Arm]) -> None:
    roles_by_arm_id = {arm.id: arm.role for arm in arms}
    for arm in study.arms.all():
        if arm.id not in roles_by_arm_id and (arm.series.exists() or arm.case_set.exists()):
            raise InputError(f"The {arm.name} arm has images, so it cannot be removed or given another key.")
        if roles_by_arm_id.get(arm.id) != arm.role and arm.series.exclude(made_from=None, derived=None).exists():
            raise InputError(f"The {arm.name} arm has made or been made from another, so its role cannot change.")
        new_arm = next((new_arm for new_arm in arms if new_arm.id == arm.id), None)
        if new_arm and new_arm.images_from and not arm.images_from and arm.series.exists():
            raise InputError(f"The {arm.name} arm has its own images, so it cannot show those of another arm.")
        if not (new_arm and new_arm.overlay and new_arm.images_from == arm.images_from) and arm.overlays.exists():
            raise InputError(f"The {arm.name} arm has overlays. Remove them first, under Cases.")


def _delete_outdated_sources(study: Study, arms: list[Arm]) -> None:
    """Delete each source whose arm or input arm changes role, so that queued jobs cannot write to the wrong arm."""
    old_roles = dict(study.arms.values_list("id", "role"))
    changed_ids = [arm.id for arm in arms if old_roles.get(arm.id) != arm.role]
    ArmSource.objects.filter(models.Q(arm__in=changed_ids) | models.Q(input_arm__in=changed_ids)).delete()


def save_arms(study: Study, arms: list[Arm]) -> None:
    """Replace the study's stored arms with `arms`."""
    _delete_outdated_sources(study, arms)
    study.arms.exclude(id__in=[arm.id for arm in arms]).delete()
    for arm in arms:
        arm._state.adding = False  # Try UPDATE first, then INSERT.
        arm.save()
