"""The state of each derivable arm, as the Correction page shows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from correction import registry, sources
from correction.engine.core.outcomes import SlabStatus
from correction.forms import CorrectionForm, DeclarationForm, SimulationForm
from correction.motion_chart import load_outcomes
from correction.sources import SIMULATION, Derivation
from readerstudy.cases.derived_series import get_arm_jobs, get_pending_inputs
from readerstudy.design.windows import has_body_windows
from readerstudy.models import Arm, ArmSource, Case, Job, Series, SeriesType


def build_review_query(series: Series) -> str:
    """Return the query string that selects `series` among those of its case. The first series type is the default."""
    type_parameter = {"series_type": series.series_type.name} if series.series_type.position else {}
    return urlencode({"arm": series.arm.key, **type_parameter})


@dataclass(frozen=True)
class SeriesStatus:
    """One case and series type in one arm: its series if it has one, and its latest job."""

    series_type: SeriesType
    series: Series | None
    job: Job | None
    has_input: bool

    @property
    def review_query(self) -> str:
        return build_review_query(self.series) if self.series else ""

    @property
    def changed_slice_count(self) -> int:
        return sum(change > 0 for change in self.series.provenance["change_by_slice"]) if self.series else 0

    @property
    def unexplained_slab_count(self) -> int:
        outcomes = load_outcomes(self.series.provenance) if self.series else []
        return sum(outcome.status == SlabStatus.UNEXPLAINED for outcome in outcomes)


class ArmStatus:
    """An arm's source, pending cases and start form. `has_siblings`: whether other arms have the same role."""

    def __init__(self, arm: Arm, derivation: Derivation, *, has_siblings: bool) -> None:
        self.arm, self.has_siblings = arm, has_siblings
        self.is_simulation = derivation is SIMULATION
        self.source: ArmSource | None = sources.get_source(arm)
        self.input_arm = sources.find_input_arm(arm, derivation)
        self.input_choices = [self.input_arm] if self.input_arm else []
        self.has_input_choice = not self.is_simulation and (
            has_siblings or arm.study.arms.filter(role=Arm.Role.OTHER, images_from="").exists()
        )
        if self.has_input_choice and not (self.source and sources.is_source_in_use(self.source)):
            self.input_choices = sources.list_valid_input_arms(arm)
        self.is_declared = bool(self.source and self.source.method == ArmSource.Method.IMPORTED)
        self.pending_count = len(set(get_pending_inputs(arm, self.input_choices).values_list("case")))
        if self.input_arm and not self.is_simulation:
            self.pending_count = self.pending_count or sources.count_waiting_cases(arm, self.input_arm)
        self.series_types = list(arm.study.series_types.filter(common=False))
        arm_series = arm.series.defer("display").select_related("series_type")
        self._series = {(series.case_id, series.series_type_id): series for series in arm_series}
        input_rows = self.input_arm.series.values_list("case", "series_type", "id") if self.input_arm else []
        self._input_ids = {(case_id, type_id): str(series_id) for case_id, type_id, series_id in input_rows}
        # A stopped job shows a Retry button, which can succeed only in a draft, and if the arm has a source.
        self._jobs = sources.get_latest_jobs(arm) if self.source and arm.study.is_draft else {}

    def list_series_statuses(self, case: Case) -> list[SeriesStatus]:
        """Return the status of each series type that `case` has in this arm or its input, or else of the first."""
        statuses = []
        for series_type in self.series_types:
            input_id = self._input_ids.get(key := (case.id, series_type.id), "")
            statuses.append(SeriesStatus(series_type, self._series.get(key), self._jobs.get(input_id), bool(input_id)))
        return [status for status in statuses if status.series or status.has_input] or statuses[:1]

    def find_model_card(self) -> registry.Card | None:
        """Return the card of the source's model, or None if its file is missing or corrupt."""
        sha256 = self.source and self.source.settings.get("model_sha256")
        return next((card for card in registry.list_cards() if card.sha256 == sha256), None)

    @cached_property
    def _is_editable(self) -> bool:
        return self.arm.study.is_draft and not get_arm_jobs(self.arm).filter(state__in=Job.ACTIVE).exists()

    @cached_property
    def is_following_chain(self) -> bool:
        """Whether this arm has a source, and an arm before it in its chain has an active job."""
        source = self.source
        while source:
            if get_arm_jobs(source.input_arm).filter(state__in=Job.ACTIVE).exists():
                return True
            source = sources.get_source(source.input_arm)
        return False

    @property
    def can_start(self) -> bool:
        return self._is_editable and self.pending_count > 0 and not (self.is_declared or self.is_following_chain)

    @property
    def can_declare(self) -> bool:
        if self.is_simulation or not self._is_editable or not self.input_choices:
            return False
        return self.is_declared or not (self.is_following_chain or sources.get_derived_series(self.arm).exists())

    def _get_form_options(self, form_name: str) -> dict[str, Any]:
        initial = {
            **(self.source.settings if self.source else {}),
            "arm": self.arm.key,
            "input_arm": self.input_arm and self.input_arm.key,
            "based_on": sources.compute_source_version(self.arm),
        }
        return {"initial": initial, "auto_id": f"{self.arm.key}-{form_name}%s"}

    def build_form(self) -> CorrectionForm | SimulationForm:
        modality, options = self.arm.study.modality, self._get_form_options("")
        if self.is_simulation:
            return SimulationForm(modality=modality, **options)
        return CorrectionForm(
            modality=modality,
            has_default_model=not has_body_windows(self.arm.study),
            input_arms=self.input_choices if self.has_input_choice else [],
            **options,
        )

    def build_declaration_form(self) -> DeclarationForm:
        input_arms = self.input_choices if self.has_input_choice else []
        return DeclarationForm(input_arms=input_arms, input_label="Made from", **self._get_form_options("declared-"))
