"""The screening verdict of each arm that a model makes."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.db.models import Q

from readerstudy.models import Arm, ArmSource, Screening, Study

HARMS_FILTER = Q(verdict=Screening.Verdict.HARMS)


@dataclass(frozen=True)
class ArmScreenings:
    """source: None unless its model makes all the arm's images. screenings: those with a verdict, newest first."""

    arm: Arm
    source: ArmSource | None
    screenings: list[Screening]

    @property
    def verdict(self) -> Screening.Verdict | None:
        """HARMS if any screening found harm, so that repeating one cannot hide it; otherwise the newest verdict."""
        verdicts = [Screening.Verdict(screening.verdict) for screening in self.screenings]
        return Screening.Verdict.HARMS if Screening.Verdict.HARMS in verdicts else next(iter(verdicts), None)

    @property
    def form_query(self) -> str:
        """The query string that fills the screening form with the arm's model."""
        settings = self.source.settings if self.source else {}
        return urlencode({"model_sha256": "", "modality": self.arm.study.modality} | settings)


def list_arm_screenings(study: Study) -> list[ArmScreenings]:
    """Return an entry for each corrected arm. A screening applies if it has the arm's model, steps and modality."""
    screenings = Screening.objects.filter(modality=study.modality).exclude(verdict="").defer("result")
    entries = []
    for arm in study.arms.filter(role=Arm.Role.CORRECTED).select_related("source"):
        source = getattr(arm, "source", None)
        arm_screenings = screenings.filter(_match_model(source)) if source else screenings.none()
        if source and source.method == ArmSource.Method.MODEL:
            series = arm.series.filter(case__in=study.cases.analysed(), series_type__common=False)
            if series.filter(made_from=None).exists():
                # A copied protocol names a model, though the arm can then be filled by import.
                source, has_derived_series = None, series.exclude(made_from=None).exists()
                arm_screenings = arm_screenings.filter(HARMS_FILTER) if has_derived_series else screenings.none()
        entries.append(ArmScreenings(arm, source, list(arm_screenings)))
    return entries


def _match_model(source: ArmSource) -> Q:
    settings = source.settings
    if source.method == ArmSource.Method.IMPORTED:
        return Q(model_sha256="", model_name=settings["model_name"], model_version=settings["model_version"])
    # A protocol can omit the steps of a native model. A benefit at some number of steps then proves nothing.
    steps_filter = Q(steps=settings["steps"]) if settings.get("steps") else Q(steps=None) | HARMS_FILTER
    return Q(model_sha256=settings.get("model_sha256")) & steps_filter
