"""How many of a draft's cases have their images, overlays and truth."""

from dataclasses import dataclass

from django.db.models import Count

from readerstudy.models import Arm, CaseValue, Item, Study


@dataclass(frozen=True)
class ArmProgress:
    arm: Arm
    case_count: int


@dataclass(frozen=True)
class Preparation:
    """`truth_count` is None if the study needs no stored truth."""

    images: list[ArmProgress]
    overlays: list[ArmProgress]
    truth_count: int | None
    has_marks: bool


def compute_preparation(study: Study) -> Preparation:
    cases, arms = study.cases.analysed(), list(study.arms.all())
    type_count = study.series_types.filter(common=False).count()

    def count_complete_cases(arm: Arm) -> int:
        series = arm.series.filter(case__in=cases, series_type__common=False)
        return series.values("case").annotate(series_count=Count("id")).filter(series_count=type_count).count()

    lesion_items = study.items.filter(role=Item.Role.LESION)
    has_marks = lesion_items.filter(kind=Item.Kind.MARKS).exists()
    needs_truth = has_marks or (lesion_items.exists() and all(arm.role != Arm.Role.REFERENCE for arm in arms))
    truths = CaseValue.objects.filter(case__in=cases, column__item__in=lesion_items).exclude(
        column__item__kind=Item.Kind.MARKS, value=1, lesions__isnull=True
    )
    return Preparation(
        images=[ArmProgress(arm, count_complete_cases(arm)) for arm in arms if not arm.images_from],
        overlays=[ArmProgress(arm, arm.overlays.filter(case__in=cases).count()) for arm in arms if arm.overlay],
        truth_count=truths.values("case").distinct().count() if needs_truth else None,
        has_marks=has_marks,
    )
