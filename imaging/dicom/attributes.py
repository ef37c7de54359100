"""Reads non-geometric DICOM attributes: allow-listed ones, which may be stored, and patient ones, which may not."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from statistics import fmean, median_high
from typing import Any

from pydicom import Dataset

from imaging.dicom.headers import VALUE_ERRORS, get_number, get_text
from imaging.scan_results import Exam, Patient

NUMERIC_FIELDS = (
    "KVP",
    "SliceThickness",
    "XRayTubeCurrent",
    "Exposure",
    "ExposureTime",
    "CTDIvol",
    "SpiralPitchFactor",
    "GantryDetectorTilt",
    "ReconstructionDiameter",
    "MagneticFieldStrength",
    "RepetitionTime",
    "EchoTime",
    "InversionTime",
    "FlipAngle",
)
BINARY_FIELDS = ("CTDIvol", "SpiralPitchFactor")
# The aggregate for an attribute that varies between slices. Other attributes that vary are omitted.
AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(("XRayTubeCurrent", "Exposure", "ExposureTime", "CTDIvol"), fmean),
    "SliceThickness": median_high,
}
# Manufacturer is free text, so it is never copied: the matching name from this list is stored instead.
MANUFACTURERS = (
    "Analogic",
    "Bruker",
    "Canon",
    "Fujifilm",
    "GE",
    "Hitachi",
    "Hyperfine",
    "NeuroLogica",
    "Neusoft",
    "Philips",
    "Samsung",
    "Siemens",
    "Toshiba",
    "UIH",
    "United Imaging",
    "Xoran",
)
# ConvolutionKernel is stored only if it is a code (H31s, Hr40d\3, FC26, UB) or consists of these vendor terms.
KERNEL_WORDS = "standard|stnd|std|soft|tissue|bone|plus|detail|edge|lung|chest|sharp|smooth|ultra|brain|head|routine|hd"
KERNEL_PATTERN = re.compile(
    rf"[A-Z]{{1,2}}(\d{{1,2}}[A-Z]?)?(\\\d)?|(({KERNEL_WORDS})[ +#_]?){{1,3}}\d?", re.IGNORECASE | re.ASCII
)
TIME_PATTERN = re.compile(r"(\d\d):?(\d\d)?:?(\d\d)?")
AGE_PATTERN = re.compile(r"(\d{1,3})([DWMY]?)")
AGE_UNITS_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1, "": 1}
# Four decimals distinguish ages that differ by one day.
AGE_DECIMALS = 4
# From this age on, an age computed from the birth date is truncated to years, as in PatientAge.
FRACTIONAL_AGE_LIMIT_YEARS = 3


def collect_allowed_fields(headers: Sequence[Dataset]) -> dict[str, str | float]:
    """Return the allow-listed attributes of a series, given the header of each of its slices."""
    fields: dict[str, str | float] = {}
    for keyword in NUMERIC_FIELDS:
        values = [value for header in headers if (value := _read_number(header, keyword)) is not None]
        if len(set(values)) == 1:
            fields[keyword] = values[0]
        elif values and keyword in AGGREGATES:
            fields[keyword] = round(AGGREGATES[keyword](values), 4)
    for name in MANUFACTURERS:
        if re.search(rf"\b{name}(ms)?(\b|_)", get_text(headers[0], "Manufacturer"), re.IGNORECASE):
            fields["Manufacturer"] = name
    kernels = {get_text(header, "ConvolutionKernel") for header in headers} - {""}
    if len(kernels) == 1 and KERNEL_PATTERN.fullmatch(kernel := kernels.pop()):
        fields["ConvolutionKernel"] = kernel
    if burned_in_flags := {get_text(header, "BurnedInAnnotation").upper() for header in headers} & {"YES", "NO"}:
        fields["BurnedInAnnotation"] = "YES" if "YES" in burned_in_flags else "NO"
    if any(get_text(header, "LossyImageCompression") == "01" for header in headers):
        fields["LossyImageCompression"] = "01"
    return fields | _read_mr_encoding(headers[0])


def _read_mr_encoding(header: Dataset) -> dict[str, str]:
    """Return the phase-encoding direction and the acquisition matrix of an MR image, where they are valid."""
    fields = {}
    if (direction := get_text(header, "InPlanePhaseEncodingDirection").upper()[:3]) in ("ROW", "COL"):
        fields["InPlanePhaseEncodingDirection"] = direction
    with suppress(*VALUE_ERRORS):
        if len(sides := [int(side) for side in _get_acquisition_matrix(header, direction)]) == 4:
            fields["AcquisitionMatrix"] = "\\".join(map(str, sides))
    return fields


def _get_acquisition_matrix(header: Dataset, phase_direction: str) -> Any:
    """Return Acquisition Matrix, or its equivalent from the attributes that replace it in an enhanced file."""
    if "AcquisitionMatrix" in header:
        return header.AcquisitionMatrix
    frequency_steps = header.get("MRAcquisitionFrequencyEncodingSteps")
    phase_steps = header.get("MRAcquisitionPhaseEncodingStepsInPlane")
    matrices = {"COL": [frequency_steps, 0, 0, phase_steps], "ROW": [0, frequency_steps, phase_steps, 0]}
    return matrices.get(phase_direction, [])


def _read_number(header: Dataset, keyword: str) -> float | None:
    if keyword not in BINARY_FIELDS:
        return get_number(header, keyword)
    try:
        value = float(header.get(keyword))
    except VALUE_ERRORS:
        return None
    return value if math.isfinite(value) else None


def read_scan_time(header: Dataset) -> tuple[date | None, str]:
    """Return the date of acquisition, and the time that is stored with that date (empty if there is none)."""
    date_times = [get_text(header, keyword) for keyword in ("AcquisitionDateTime", "FrameAcquisitionDateTime")]
    acquisition_date_time, series_date_time, study_date_time = (
        (get_text(header, f"{level}Date"), get_text(header, f"{level}Time"))
        for level in ("Acquisition", "Series", "Study")
    )
    # A derived series has the date of its processing, which may be years after the scan.
    fallbacks = (
        (study_date_time, series_date_time)
        if get_text(header, "ImageType").upper().startswith("DERIVED")
        else (series_date_time, study_date_time)
    )
    for date_text, time_text in (*((value[:8], value[8:]) for value in date_times), acquisition_date_time, *fallbacks):
        if scan_date := _parse_date(date_text):
            return scan_date, time_text
    return None, study_date_time[1]


def read_scan_date(header: Dataset) -> date | None:
    return read_scan_time(header)[0]


def get_decoded_text(header: Dataset, keyword: str) -> str:
    """Return the free-text element `keyword`, decoded with the file's SpecificCharacterSet."""
    return str(header.get(keyword) or "").strip()


def read_exam(header: Dataset) -> Exam:
    scan_date, time_text = read_scan_time(header)
    time_match = TIME_PATTERN.match(time_text)
    hours, minutes, seconds = map(int, time_match.groups("0")) if time_match else (0, 0, 0)
    return Exam(
        uid=get_text(header, "StudyInstanceUID"),
        day=scan_date.toordinal() if scan_date else None,
        second=3600 * hours + 60 * minutes + seconds,
        model=get_decoded_text(header, "ManufacturerModelName"),
        station=get_decoded_text(header, "StationName"),
        body_part=get_text(header, "BodyPartExamined").upper(),
    )


def read_patient(header: Dataset) -> Patient:
    sex = get_text(header, "PatientSex").upper()
    return Patient(
        id=get_decoded_text(header, "PatientID"),
        name=str(header.get("PatientName") or "").strip("^ "),
        birth_date=get_text(header, "PatientBirthDate"),
        sex=sex if sex in ("F", "M", "O") else "",
        age=_read_age(header),
    )


def _read_age(header: Dataset) -> float | None:
    """Return the age in years at the scan, or None. Ignore anonymised values: age 0, birth in 1900 or at the scan."""
    age_match = AGE_PATTERN.fullmatch(get_text(header, "PatientAge").upper())
    if age_match and int(age_match[1]):
        return round(int(age_match[1]) / AGE_UNITS_PER_YEAR[age_match[2]], AGE_DECIMALS)
    birth_date, acquisition_date = _parse_date(get_text(header, "PatientBirthDate")), read_scan_date(header)
    if birth_date and acquisition_date and birth_date.year > 1901 and birth_date < acquisition_date:
        completed_years = (
            acquisition_date.year
            - birth_date.year
            - ((acquisition_date.month, acquisition_date.day) < (birth_date.month, birth_date.day))
        )
        if completed_years < FRACTIONAL_AGE_LIMIT_YEARS:
            return round((acquisition_date - birth_date).days / AGE_UNITS_PER_YEAR["D"], AGE_DECIMALS)
        return completed_years
    return None


def _parse_date(value: str) -> date | None:
    try:
        return date.fromisoformat(value)
    except ValueError:
        return None
