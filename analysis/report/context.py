"""The inputs of a report: the analysis, plus labels and history supplied by the caller."""

import hashlib
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from itertools import islice
from pathlib import Path

from analysis import stats
from analysis.report.elements import Block, join_names
from analysis.report.plan_text import describe_setting
from analysis.report.study_facts import StudyFacts
from analysis.stats import Analysis, Plan
from analysis.stats.dataset import AnalysisDataset
from analysis.stats.marks import DEFAULT_MARK_ITEM
from analysis.stats.plan import ALL_LESIONS, ALL_READS
from analysis.stats.ratings import DEFAULT_ITEM
from analysis.stats.results import Results
from analysis.stats.rows.description import SIMULATED_NOTE

ACRONYM_ITEMS = {"edh", "iph", "sdh", "sah", "ivh"}
STATISTICS_LIBRARIES = ("numpy", "scipy", "pandas", "statsmodels", "scikit-learn")


@cache
def get_versions() -> dict[str, str]:
    """Return software versions by package. Ours includes a hash of `analysis.stats`, to identify unreleased changes."""
    source = b"".join(path.read_bytes() for path in sorted(Path(stats.__file__).parent.rglob("*.py")))
    release = "".join(f"{package.version}+" for package in islice(metadata.distributions(name="readerstudy"), 1))
    return {
        "readerstudy": release + hashlib.sha256(source).hexdigest()[:12],
        **{library: metadata.version(library) for library in STATISTICS_LIBRARIES},
        "python": platform.python_version(),
    }


@dataclass(frozen=True, kw_only=True)
class ReportContext:
    """Inputs of a report. `cautions` qualify the conclusion, and `history` has (timestamp, description) entries."""

    analysis: Analysis
    title: str
    item_labels: Mapping[str, str] = field(default_factory=dict)
    arm_labels: Mapping[str, str] = field(default_factory=dict)
    cautions: Sequence[str] = ()
    history: Sequence[tuple[str, str]] = ()
    case_urls: Mapping[str, str] = field(default_factory=dict)
    # Its argument is whether to include the figures, which only HTML can show.
    phantom_blocks: Callable[[bool], Sequence[Block]] = lambda include_figures: ()
    ratings_file_sha256: str = ""
    run_label: str = ""
    # For the manuscript. None if the ratings come from a table, and where no manuscript is built.
    facts: StudyFacts | None = None

    @property
    def dataset(self) -> AnalysisDataset:
        return self.analysis.dataset

    @property
    def plan(self) -> Plan:
        return self.analysis.plan

    @property
    def results(self) -> Results:
        return self.analysis.results

    @property
    def simulated_note(self) -> str:
        """`SIMULATED_NOTE` if the ratings are simulated, otherwise ""."""
        return SIMULATED_NOTE if self.dataset.ratings.simulated else ""

    @property
    def ci_label(self) -> str:
        return f"{100 * (1 - self.plan.alpha):g}% CI"

    @property
    def arm_groups(self) -> Sequence[tuple[str, ...]]:
        """The arms of each table: every compared pair, or a 1-tuple if there is only one test arm."""
        return self.dataset.pairs or [(arm,) for arm in self.dataset.test_arms]

    def get_label(self, item: str) -> str:
        if item in (ALL_LESIONS, ALL_READS):
            return capitalize_first(item.replace("_", " "))
        return self.item_labels.get(item) or (
            item.upper() if item in ACRONYM_ITEMS else capitalize_first(item.replace("_", " "))
        )

    def get_inline_label(self, item: str) -> str:
        return decapitalize(self.get_label(item))

    def format_items(self, items: Sequence[str]) -> str:
        """Return a clause such as “ for SDH and IPH”, or "" if `items` is only a default name or `ALL_READS`."""
        return (
            ""
            if list(items) in ([DEFAULT_ITEM], [DEFAULT_MARK_ITEM], [ALL_READS])
            else f" for {join_names([self.get_inline_label(item) for item in items])}"
        )

    @property
    def primary_endpoint_label(self) -> str:
        """The primary endpoint and its item, such as “AUC for all lesions”."""
        return self.plan.primary_endpoint.label + self.format_items([self.plan.primary_item or ""])

    def get_arm_heading(self, arm: str) -> str:
        """Return the column heading of `arm`. A label of at most 2 characters gets the prefix “Arm”."""
        label = self.arm_labels.get(arm, arm)
        return f"Arm {label}" if len(label) <= 2 else capitalize_first(label)

    def name_arm(self, arm: str) -> str:
        """Return the name of `arm` for use within a sentence, such as “the corrected arm” or “arm 2”."""
        return format_arm_phrase(decapitalize(self.arm_labels[arm]) if arm in self.arm_labels else arm)

    def describe_direction(self, items: Sequence[str]) -> str:
        """Return a caption sentence with a leading space, or "" if higher is better for all of `items`."""
        if set(items) & set(self.dataset.rank_items):
            return " 1 is the best rank."
        reversed_items = [item for item in items if item in self.dataset.lower_is_better]
        if not reversed_items:
            return ""
        if reversed_items[0] in self.dataset.quality_items:
            return f" Lower scores are better{self.format_items(reversed_items)}."
        return (
            f" Lower scores mean present{self.format_items(reversed_items)}, so thresholds apply to the scale reversed."
        )

    def describe_setting(self, name: str, value: object) -> str:
        return describe_setting(name, value, self.item_labels, self.arm_labels)

    def format_difference(self, first: str, second: str) -> str:
        return f"{self.get_arm_heading(second)} − {decapitalize(self.get_arm_heading(first))}"

    def format_title(self, title: str, arms: tuple[str, ...]) -> str:
        """Return `title`, with the comparison of `arms` appended if there is more than one pair."""
        return f"{title}: {decapitalize(self.format_difference(*arms))}" if len(self.dataset.pairs) > 1 else title


def format_arm_phrase(arm: str) -> str:
    if arm.casefold().startswith("arm "):
        return arm
    is_code = len(arm) == 1 or (len(arm) == 2 and not arm.isalpha())
    return f"arm {arm}" if is_code else f"the {arm.removesuffix(' arm')} arm"


def capitalize_first(text: str) -> str:
    """Uppercase the first letter of `text`, unless it begins with “wAFROC”."""
    return text if text.startswith("wAFROC") else text[:1].upper() + text[1:]


def decapitalize(label: str) -> str:
    """Lowercase the first letter of `label`, unless its first word is an acronym."""
    word = label.partition(" ")[0]
    return label[0].lower() + label[1:] if word[1:].islower() else label


def get_subgroup_label(subgroup: str) -> str:
    names = {"all": "All cases", "severe": "Severe motion", "non_severe": "Non-severe motion"}
    column, _, level = subgroup.partition("=")
    return names.get(subgroup) or f"{capitalize_first(column.replace('_', ' '))}: {level}"
