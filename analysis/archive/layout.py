"""The study archive's format: its member names, its limits, and the schemas of its JSON files."""

from dataclasses import fields, replace
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, create_model

from analysis.report.context import ReportContext
from analysis.report.elements import ReportTable

FORMAT = 1
CHECKSUMS = "SHA256SUMS"
MANIFEST = "study.json"
RESULTS = "results.csv"
REPORT = "report.json"
INPUTS_DIRECTORY = "inputs/"
PLAN = f"{INPUTS_DIRECTORY}plan.json"
RECORDS_DIRECTORY = "records/"
IMAGES_DIRECTORY = "images/"

MAX_ARCHIVE_BYTES = 500 * 10**9
MAX_MEMBER_COUNT = 200_000
# For the members other than images, which are loaded into memory: each one, and their sum.
MAX_TABLE_BYTES = 500 * 10**6
MAX_TOTAL_TABLE_BYTES = 10**9
MAX_JSON_BYTES = 50 * 10**6

# The fields of `ReportContext` that are not stored as they are. All others are, so they must be plain data.
COMPUTED_FIELDS = ("analysis", "case_urls", "phantom_blocks")


class Manifest(BaseModel):
    """`versions` are those that computed `RESULTS`."""

    format: int
    study_id: Annotated[str, Field(pattern=r"^[0-9a-f-]{36}$")]
    name: Annotated[str, Field(min_length=1, max_length=200)]
    state: str
    is_rehearsal: bool
    exported_at: AwareDatetime
    versions: dict[str, str]
    series_count: int


@cache
def _build_report_schema() -> type[BaseModel]:
    """Return the schema of `REPORT`. Unknown keys are rejected, because ignoring one could omit a caution."""
    field_types, defaults = get_type_hints(ReportContext), ReportContext(analysis=None, title="")  # type: ignore[arg-type]
    definitions: dict[str, Any] = {
        field.name: (field_types[field.name], getattr(defaults, field.name))
        for field in fields(ReportContext)
        if field.name not in COMPUTED_FIELDS
    }
    # The figures of phantom checks are raw HTML, which an archive from another server must not be able to supply.
    definitions["phantom_blocks"] = (list[ReportTable | str], [])
    config = ConfigDict(extra="forbid", ser_json_inf_nan="strings")
    return create_model("Report", __config__=config, **definitions)


def encode_report(context: ReportContext) -> bytes:
    """Return the part of `context` that comes from the study's records, such as labels, cautions and history."""
    schema = _build_report_schema()
    values = {name: getattr(context, name) for name in schema.model_fields}
    return schema(**values | {"phantom_blocks": context.phantom_blocks(False)}).model_dump_json(indent=1).encode()


def decode_report(content: bytes) -> dict[str, Any]:
    """Return keyword arguments for `ReportContext`. Raise pydantic's ValidationError for invalid `content`."""
    values = dict(_build_report_schema().model_validate_json(content))
    phantom_blocks = list(map(_remove_links, values["phantom_blocks"]))
    return values | {"phantom_blocks": lambda include_figures: phantom_blocks}


def _remove_links(block: ReportTable | str) -> ReportTable | str:
    if isinstance(block, str):
        return block
    return replace(block, rows=[[cell._replace(url="") for cell in row] for row in block.rows])
