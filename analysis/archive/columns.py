"""The archive's column dictionary, built from the headers of its CSV files."""

import csv
from collections.abc import Mapping
from typing import IO

from analysis.archive import layout
from analysis.inputs import CASES_TABLE
from readerstudy.common.tables import encode_csv
from readerstudy.models import Study

CASES_PATH = layout.INPUTS_DIRECTORY + CASES_TABLE
AXES = {"x": "towards the patient's left", "y": "posterior", "z": "superior"}
MARK_ITEM_DESCRIPTION = "The item in results.csv: marks, or marks.KEY if the protocol has several marks items"
DESCRIPTIONS = {
    "reader": "The reader's label",
    "reader_uid": "An opaque id, equal for one reader in all the studies of one server",
    "reader_site": "The hospital or centre where the reader works",
    "reader_speciality": "The reader's speciality",
    "reader_experience_years": "The reader's years of experience",
    "case": "The case's label",
    "case_uid": "A random id, equal for a case and its copies in follow-up studies",
    "patient": "An opaque label, equal for the cases of one patient",
    "age": "The patient's age in years",
    "sex": "The patient's sex",
    "arm": "The arm's key in protocol.json. In a side-by-side read, the arm on the left",
    "left_arm": "The arm on the left",
    "right_arm": "The arm on the right of a side-by-side read. In a ranking, all arms after the first, in order",
    "item": "The item's key in protocol.json, which has its label, scale and direction",
    "score": "The answer. Empty if there is none",
    "signal_mean": "The mean in the coordinator's signal regions",
    "background_mean": "The mean in the coordinator's background regions",
    "noise": "The standard deviation in the noise regions or, without any, in the background regions",
    "snr": "signal_mean over noise",
    "cnr": "The absolute difference between signal_mean and background_mean, over noise",
    "session": "The reader's session, from 1. Practice is 0",
    "position": "The read's position in its session",
    "seconds": "The read's active time",
    "repeat": "0 for a first read, 1 for a hidden repeat",
    "not_applicable": "1 if there is no score because the item was hidden by its condition, or had nothing to measure",
    "simulated": "yes if the scores come from a simulation or a rehearsal",
    "version": "The answer's version, from 1. The highest counts",
    "saved_at": "When the answer was saved (ISO 8601)",
    "arrived_at": "When the late answer arrived (ISO 8601)",
    "finished": "1 if the read has all required answers",
    "in_analysis": "1 if the read contributes an answer to the analysis",
    "slices": "The number of slices shown",
    "slices_seen": "The number of slices that the reader viewed",
    "which_slices": "The slices that the reader viewed, from 1",
    "display_width": "The image's width on the reader's display, in device pixels",
    "display_height": "The image's height on the reader's display, in device pixels",
    "checked_at": "When the reader checked the display (ISO 8601)",
    "passed": "1 if the reader read the digit on every grey patch, in a window that was large enough",
    "missed_greys": "The grey levels, from 0 to 255, of the patches whose digit the reader did not read correctly",
    **{
        f"{area}_{dimension}": f"The {dimension} of the reader's {area}, in CSS pixels"
        for area in ("screen", "window")
        for dimension in ("width", "height")
    },
    "pixel_ratio": "Device pixels per CSS pixel, including the browser's zoom",
    "diagonal_inches": "The screen's diagonal, if the reader matched an outline to a bank card",
    "renderer": "cornerstone (WebGL on a graphics card) or canvas",
    "unreadable": "The reader's reason, if the case could not be read",
    "comment": "The reader's comment",
    "preferred_arm": "The arm that the reader preferred. Empty for neither",
    "strength": "The answer's distance from the midpoint of its scale",
    "excluded": "1 if the case is excluded",
    "withdrawn": "1 if the reader was withdrawn",
    **{axis: f"The mark's {axis} on the grid shown, from 0" for axis in ("slice", "row", "column")},
    **{f"source_{axis}": f"The mark's {axis} in the stored image, from 0" for axis in ("slice", "row", "column")},
    **{f"{axis}_mm": f"The mark's position on the grid shown, {direction}" for axis, direction in AXES.items()},
    **{
        f"patient_{axis}_mm": f"The mark's position in the source scan, {direction}" for axis, direction in AXES.items()
    },
    "rating": "The reader's confidence in the mark",
    "lesion": "The lesion's number in its case. For a mark, the lesion that it lies in, or empty",
    "outcome": "hit, duplicate (a lower-rated mark in a lesion), false, no findings, or unscored",
    "weight": "The lesion's weight. Those of a case sum to 1",
    "radius_mm": "A mark within this distance of the lesion's centre is a hit",
    "located_in": "The arm whose scan the lesion's position is given in",
    "series": "The series type on which the mark or shape was drawn",
    "kind": "The kind of shape",
    "plane": "The plane in which the shape was drawn",
    "length_mm": "The shape's length",
    "angle_degrees": "The shape's angle",
    "area_mm2": "The shape's area",
    "mean": "The mean of the stored voxels in the shape",
    "sd": "The standard deviation of the stored voxels in the shape",
    "voxel_count": "The number of stored voxels in the shape",
    "voxel_points": "The shape's points on the grid shown, as JSON lists of slice, row and column",
    "patient_points": "The shape's points in the source scan, as JSON lists of x, y and z in LPS mm",
    "image": "The arm's position in the layout of a ranking, from 1",
    "at": "The event's time",
    "event": "The event, as the report's history states it",
    "user": "A reader's label, or a role and number. Empty for the server and its commands",
    "action": "The event's type",
    "detail": "The event's detail, as JSON",
    "table": "The group of results",
    "subgroup": "The cases or reader that the result is for: all, or COLUMN=VALUE",
    "statistic": "The result's name",
    "value": "The result at full precision. Empty if it cannot be computed",
    "ci_low": "The lower confidence limit",
    "ci_high": "The upper confidence limit",
    "n": "The number of observations, or of patients if some have several cases",
    "method": "How the result was computed",
    "note": "Why the value is empty, or a remark",
}
# For columns whose meaning depends on the file.
DESCRIPTIONS_BY_FILE = {
    layout.RESULTS: {"arm": "An arm's key, or B-A for arm B minus arm A"},
    "inputs/ratings.csv": {
        "score": "The last answer. With a right_arm, the steps by which the left arm was better. Empty if there is none"
    },
    "inputs/measures.csv": {
        "series_type": "The series type that was measured",
        "measure": "The image measure, as the item of the measures rows in results.csv",
        "value": "The measure of this case and arm",
    },
    "inputs/arm-sources.csv": {
        "arm": "The derived arm's key",
        "input_arm": "The key of the arm that it was made from",
        "kind": "native, onnx, program, imported (finished images) or simulator",
        "model": "The model's name",
        "version": "The model's version",
        "sha256": "The model's hash",
        "settings": "The settings of the model or simulator",
        "cases": "The number of analysed cases that it made",
    },
    "inputs/marks.csv": {
        "rating": "The reader's confidence in the mark. Empty for a read with no marks",
        "item": MARK_ITEM_DESCRIPTION,
    },
    "inputs/lesions.csv": {"item": MARK_ITEM_DESCRIPTION},
    "records/lesions.csv": {
        "series": "The series type in which the lesion's position is given",
        **{f"patient_{axis}_mm": f"The lesion's centre, {direction}" for axis, direction in AXES.items()},
    },
    "records/ranks.csv": {"score": "The arm's rank. 1 is best"},
    "records/late-answers.csv": {"value": "The answer, which is not analysed"},
}


def build_column_dictionary(study: Study, files: Mapping[str, IO[bytes]]) -> bytes:
    """Return CSV with one row for each column of each CSV file in `files`, which is keyed by member name."""
    truth_descriptions = {
        key: f"The truth of “{label}”: 1 present, 0 absent, otherwise unknown"
        for key, label in study.items.values_list("key", "label")
    }
    rows = []
    for name, file in files.items():
        if not name.endswith(".csv"):
            continue
        descriptions, default_description = DESCRIPTIONS | DESCRIPTIONS_BY_FILE.get(name, {}), ""
        if name == CASES_PATH:
            case_descriptions = {key: DESCRIPTIONS[key] for key in ("case", "case_uid", "patient", "age", "sex")}
            descriptions, default_description = truth_descriptions | case_descriptions, "A column of the case table"
        file.seek(0)
        header = next(csv.reader([file.readline().decode("utf-8-sig")]))
        rows += [(name, column, descriptions.get(column, default_description)) for column in header]
    return encode_csv(("file", "column", "description"), rows)
