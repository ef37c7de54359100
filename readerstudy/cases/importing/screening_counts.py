"""The counts from screening done before the import, which head the case flow."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from django import forms
from django.db import transaction
from rest_framework import serializers

from readerstudy.cases.importing import flow
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.models import Study, User

MAX_COUNT = 10**9
MAX_EXCLUSIONS = 30
MAX_REASON_LENGTH = 200
_COUNT = r"(?P<count>\d{1,3}(?:[,\xa0]\d{3}){1,2}|\d{1,9})"
LINE_PATTERN = re.compile(rf"(?P<reason>.*?\S)\s*(?:[:;=\t]|\(n\s*=)\s*{_COUNT}\)?")


class ScreeningExclusionSerializer(serializers.Serializer):
    reason = serializers.CharField(max_length=MAX_REASON_LENGTH)
    count = serializers.IntegerField(min_value=0, max_value=MAX_COUNT)


class ScreeningCountsSerializer(serializers.Serializer):
    screened_count = serializers.IntegerField(
        min_value=1, max_value=MAX_COUNT, allow_null=True, help_text="Null if there was no screening"
    )
    exclusions = ScreeningExclusionSerializer(many=True, default=list)


class ScreeningCountsForm(forms.Form):
    screened_count = forms.IntegerField(label="Scans screened", min_value=1, max_value=MAX_COUNT, required=False)
    exclusions = forms.CharField(
        label="Excluded before the import",
        required=False,
        max_length=MAX_EXCLUSIONS * 2 * MAX_REASON_LENGTH,
        widget=forms.Textarea({"rows": 4, "placeholder": "No scan within 2 days: 412\nUnder 18 years: 37"}),
        help_text="One line for each reason, with its count after a colon.",
    )
    based_on = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, study: Study, data: Any = None) -> None:
        counts = get_screening_counts(study)
        lines = "\n".join(f"{entry['reason']}: {entry['count']}" for entry in counts["exclusions"])
        super().__init__(data, initial=counts | {"exclusions": lines, "based_on": compute_screening_version(study)})

    def clean_exclusions(self) -> list[dict[str, Any]]:
        exclusions = []
        for number, line in enumerate(map(str.strip, self.cleaned_data["exclusions"].splitlines()), start=1):
            if match := len(line) <= MAX_REASON_LENGTH and LINE_PATTERN.fullmatch(line):
                exclusions.append({"reason": match["reason"], "count": int(re.sub(r"\D", "", match["count"]))})
            elif line:
                raise forms.ValidationError(
                    f"Line {number}: expected a reason, a colon and a count, in at most {MAX_REASON_LENGTH} characters."
                )
        return exclusions


def get_screening_counts(study: Study) -> dict[str, Any]:
    return {"screened_count": None, "exclusions": [], **study.screening}


def compute_screening_version(study: Study) -> str:
    counts = get_screening_counts(study)
    return compute_version([counts["screened_count"], [(row["reason"], row["count"]) for row in counts["exclusions"]]])


@transaction.atomic
def save_screening_counts(
    study: Study,
    user: User,
    *,
    screened_count: int | None,
    exclusions: Sequence[Mapping[str, Any]],
    based_on: str | None = None,
) -> Study:
    """Store the counts, or delete them if both are empty."""
    study = study.lock_for_update()
    check_version(based_on, compute_screening_version(study), "the screening counts")
    if len(exclusions) > MAX_EXCLUSIONS:
        raise InputError(f"There are {len(exclusions)} reasons for exclusion; the limit is {MAX_EXCLUSIONS}.")
    if screened_count is None and exclusions:
        raise InputError("Give the number of scans screened too.")
    collected_count = flow.compute_import_stages(study)[0].count
    excluded_count = sum(entry["count"] for entry in exclusions)
    if screened_count is not None and screened_count < excluded_count + collected_count:
        raise InputError(
            f"{screened_count:,} scans screened is fewer than the {excluded_count:,} excluded before the import plus "
            f"the {collected_count:,} collected."
        )
    counts: dict[str, Any] = {"screened_count": screened_count, "exclusions": list(map(dict, exclusions))}
    if counts != get_screening_counts(study):
        study.screening = counts if screened_count else {}
        study.save(update_fields=["screening"])
        audit.record(audit.Action.SCREENING_CHANGED, study=study, user=user, **study.screening)
    return study
