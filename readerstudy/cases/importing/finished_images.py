"""Checks the scans that an import adds to arms that are declared as made from another arm."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from imaging.model_output import NON_FINITE_MESSAGE
from imaging.scan_results import NAN_PADDING_NOTE
from readerstudy.cases import derived_series
from readerstudy.cases.derived_series import CheckedOutput
from readerstudy.cases.importing.plan import JOIN, CasePlan
from readerstudy.cases.importing.staged_state import Scan
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.design.series_slots import get_slot_arm_key, list_series_slots
from readerstudy.models import ArmSource, Series, Study, User

MAX_LISTED_ERRORS = 5


def _load_sources(study: Study) -> list[ArmSource]:
    """Return the sources of the declared arms, each after that of its input arm."""
    sources = ArmSource.objects.filter(arm__study=study, method=ArmSource.Method.IMPORTED)
    sources_by_arm = {source.arm_id: source for source in sources.select_related("arm", "input_arm")}

    def compute_depth(source: ArmSource | None) -> int:
        return 1 + compute_depth(sources_by_arm.get(source.input_arm_id)) if source else 0

    return sorted(sources_by_arm.values(), key=compute_depth)


@dataclass
class FinishedImages:
    """The finished images of one import. `records` has the saved image of each scan, by scan index."""

    study: Study
    records: dict[int, storage.Record]

    def __post_init__(self) -> None:
        self._outputs: dict[int, CheckedOutput] = {}
        self._types = {slot.key: slot.series_type for slot in list_series_slots(self.study)}

    def check_scans(self, plans_by_label: Iterable[tuple[str, CasePlan]], on_scan: Callable[[], object]) -> None:
        """Update `records` with the validated images. Raise InputError that lists the invalid ones by case label."""
        errors, sources = [], _load_sources(self.study)
        for label, plan in plans_by_label:
            for source in sources:
                for scan in (scan for scan in plan.scans_to_store if get_slot_arm_key(scan.arm) == source.arm.key):
                    on_scan()
                    try:
                        self._check_scan(scan, plan, source)
                    except InputError as error:
                        errors.append(f"{label}, {source.arm.name}: {error}")
        if errors:
            omitted_count = len(errors) - MAX_LISTED_ERRORS
            omission = [f"{omitted_count} more were refused."] if omitted_count > 0 else []
            raise InputError(" ".join([*errors[:MAX_LISTED_ERRORS], *omission, "Nothing was imported."]))

    def _check_scan(self, scan: Scan, plan: CasePlan, source: ArmSource) -> None:
        input_key = source.input_arm.key + scan.arm.removeprefix(source.arm.key)
        input_images = [self.records[other.index] for other in plan.scans_to_store if other.arm == input_key]
        if plan.match and plan.action == JOIN:
            stored_inputs = plan.match.case.series.filter(arm=source.input_arm, series_type=self._types[scan.arm])
            input_images += stored_inputs.values_list("image", flat=True)
        if not input_images:
            raise InputError(f"The case has no scan in “{source.input_arm.name}”. Import that scan first, or with it.")
        input_notes = [note for other in plan.selected_scans if other.arm == input_key for note in other.notes]
        if NAN_PADDING_NOTE in scan.notes and NAN_PADDING_NOTE not in input_notes:
            raise InputError(NON_FINITE_MESSAGE)
        output = derived_series.check_output_image(input_images[0], self.records[scan.index], self.study.modality)
        self._outputs[scan.index], self.records[scan.index] = output, output.image

    def link_series(self, series_by_index: dict[int, Series], user: User | None) -> None:
        """Link each new series in a declared arm to its input. Call it after creating all series of the import."""
        for scan_index, output in self._outputs.items():
            if series := series_by_index.get(scan_index):
                derived_series.link_output_series(series, output, user)
