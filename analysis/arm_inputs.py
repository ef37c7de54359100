"""The analysis inputs that describe a study's arms: how each was made, and the measures of its images."""

import json

from analysis.stats.rows.measures import MEASURE_COLUMNS, SOURCE_COLUMNS
from readerstudy.case_tasks.regions import iterate_region_measures
from readerstudy.common.tables import encode_csv
from readerstudy.models import ArmSource, Series, Study


def build_measures_csv(study: Study) -> bytes | None:
    series = Series.objects.filter(case__in=study.cases.analysed(), measures__isnull=False)
    series_rows = series.order_by("case__label", "arm__position", "series_type__position").values_list(
        "case__label", "arm__key", "series_type__name", "measures"
    )
    rows = [
        (case, arm, series_type, name, value)
        for case, arm, series_type, measures in series_rows
        for name, value in sorted((measures or {}).items())
    ]
    for regions in iterate_region_measures(study):
        values = {"region_noise": regions.noise, "region_snr": regions.snr, "region_cnr": regions.cnr}
        key = regions.case, regions.arm, regions.series
        rows += [(*key, name, value) for name, value in values.items() if value is not None]
    return encode_csv(MEASURE_COLUMNS, rows) if rows else None


def _describe_source(source: ArmSource) -> tuple[str | int, ...] | None:
    """Return the row of `source`, or None if no analysed case has a series that it made."""
    series = source.arm.series.filter(case__in=source.arm.study.cases.analysed(), made_from__isnull=False)
    if not (first_series := series.order_by("case__label").first()):
        return None
    provenance, case_count = first_series.provenance, len(set(series.values_list("case")))
    if source.method == ArmSource.Method.SIMULATOR:
        severities = sorted(set(series.values_list("provenance__severity", flat=True)))
        kind, settings = source.method, {"severity": " and ".join(severities)}
    else:
        # Release 0.1.0 stored no model_kind.
        kind = provenance.get("model_kind", "native")
        settings = {name: provenance[name] for name in ("steps", "seed") if name in provenance}
        settings |= provenance.get("onnx_settings", {})
    settings_text = "; ".join(
        f"{name} {value if isinstance(value, str) else json.dumps(value)}" for name, value in sorted(settings.items())
    )
    identity = (provenance.get(name, "") for name in ("model_name", "model_version", "model_sha256"))
    return source.arm.key, source.input_arm.key, kind, *identity, settings_text, case_count


def build_sources_csv(study: Study) -> bytes | None:
    sources = ArmSource.objects.filter(arm__study=study).order_by("arm__position")
    rows = [row for source in sources if (row := _describe_source(source))]
    return encode_csv(SOURCE_COLUMNS, rows) if rows else None
