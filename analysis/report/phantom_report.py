"""The report of a phantom check: as blocks of a study's report, and as standalone files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from analysis.report import phantom_figures, phantom_tables
from analysis.report.elements import Block, Section
from analysis.report.output import write_output_files
from readerstudy.core.standalone_pages import render_standalone_page


@dataclass(frozen=True, kw_only=True)
class PhantomReport:
    """`result` is the content of phantom.json. `metadata` is plain text by label, and `comments` are on visual calls.

    If `figures` is empty, the report has only the table of verdicts.
    """

    result: dict
    figures: list[dict]
    metadata: Mapping[str, str]
    attributions: phantom_tables.Attributions = field(default_factory=dict)
    comments: Sequence[str] = ()

    @property
    def outcome(self) -> str:
        return phantom_tables.describe_outcome(self.result)

    @property
    def section(self) -> Section:
        """The section for a page that shows `metadata` and `outcome` itself."""
        return Section("ACR phantom check", self._build_blocks("Measurements", introduction=[]))

    def build_study_blocks(self) -> list[Block]:
        """Return the blocks for a study's report, with `metadata["Check"]` as title and other entries as caption."""
        metadata = [f"{label}: {text}." for label, text in self.metadata.items() if label != "Check"]
        return self._build_blocks(f"ACR phantom: {self.metadata['Check']}", introduction=[self.outcome, *metadata])

    def _build_blocks(self, title: str, *, introduction: Sequence[str]) -> list[Block]:
        table = phantom_tables.build_verdict_table(
            self.result, title=title, attributions=self.attributions, remarks=[*introduction, *self.comments]
        )
        if not self.figures:
            return [table]
        return [
            table,
            phantom_figures.render_slice_figures(self.result, self.figures),
            phantom_figures.render_modulation_chart(self.result),
            phantom_tables.build_detail_table(self.result),
        ]

    def render_html(self) -> bytes:
        return render_standalone_page("phantom/report.html", {"report": self})

    def serialize_result(self) -> bytes:
        return (json.dumps(self.result, indent=1, allow_nan=False) + "\n").encode()

    def write_files(self, output_directory: Path) -> None:
        write_output_files(
            {"phantom.json": self.serialize_result(), "report.html": self.render_html()}, output_directory
        )
