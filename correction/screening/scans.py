"""Reads the cases of a screening from files: pairs as `simulate_motion` names them, or else clean scans."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from correction.engine.evaluation.cases import DegradedScan, ScreeningCase
from imaging.files import build_no_series_error, iter_series_in_files
from imaging.model_output import infer_modality_code
from imaging.scan_results import LoadedSeries, SkippedSeries, SourceFile
from imaging.sources import ArchiveExtractor, iter_source_files, strip_format_suffix
from imaging.uniform_spacing import resample_to_uniform_spacing
from imaging.volume import Volume
from readerstudy.common.bounded_json import parse_json
from readerstudy.common.errors import InputError

MOTION_FILENAME_PATTERN = re.compile(r"(.+)_motion\d*\.nii(\.gz)?")
Report = Callable[[str], None]


@contextmanager
def extract_files(path: Path) -> Iterator[list[SourceFile]]:
    """Yield the files under `path`, with archives extracted."""
    with tempfile.TemporaryDirectory(prefix="readerstudy-") as directory:
        yield ArchiveExtractor(Path(directory)).add_files(iter_source_files(path)).files


def read_file_volume(file: SourceFile) -> Volume:
    result = next(iter_series_in_files([file]))
    if isinstance(result, SkippedSeries):
        raise InputError(str(result))
    return result.volume


def find_result_name(input_name: str, file_names: Iterable[str]) -> str:
    """Return the one of `file_names` whose last part contains `input_name`."""
    matches = sorted(name for name in file_names if input_name in PurePosixPath(name).name)
    if len(matches) > 1:
        raise InputError(f"{matches[0]} and {matches[1]} are both results of {input_name}. Remove one of them.")
    if not matches:
        raise InputError(
            f"There is no result of {input_name}.nii.gz. A result is a NIfTI file whose name contains that of its "
            "input. The scans, degradation, severity and seed must be those that the inputs were written with."
        )
    return matches[0]


class CaseReader:
    """Iterates over the cases in `files`, reading one at a time.

    modality: the code that all scans must have. If it is "", it is set from the first scan.
    on_series: called with each series that is read.
    """

    def __init__(
        self,
        files: list[SourceFile],
        source_name: str,
        modality: str,
        report: Report,
        on_series: Callable[[LoadedSeries], object] = lambda series: None,
    ) -> None:
        self.on_series = on_series
        self.files, self.source_name, self.modality, self.report = files, source_name, modality, report
        self.files_by_name = {file.name: file for file in files}
        self.pairs = self._find_pairs()

    def __iter__(self) -> Iterator[ScreeningCase]:
        return self._iterate_pairs() if self.pairs else self._iterate_clean_scans()

    def _find_pairs(self) -> dict[SourceFile, list[SourceFile]]:
        """Map each clean scan to its degraded scans, in the first directory that has any, nearest to the root."""
        matches = {
            name: match
            for name in sorted(self.files_by_name, key=lambda name: (len(name.parts), name))
            if (match := MOTION_FILENAME_PATTERN.fullmatch(name.name))
        }
        pairs = defaultdict(list)
        for name, match in matches.items():
            if name.parent != next(iter(matches)).parent:
                self.report(f"Left out {name}: pairs are read from one folder")
                continue
            candidates = [name.with_name(f"{match[1]}_still{suffix}") for suffix in (".nii.gz", ".nii")]
            if not (clean_file := next(filter(None, map(self.files_by_name.get, candidates)), None)):
                raise InputError(f"{name} has no {candidates[0].name} beside it.")
            pairs[clean_file].append(self.files_by_name[name])
        return pairs

    def _iterate_pairs(self) -> Iterator[ScreeningCase]:
        for clean_file, degraded_files in self.pairs.items():
            clean = self._set_modality(self._read_volume(clean_file), clean_file.name)
            degraded_scans = [
                DegradedScan(
                    strip_format_suffix(file.name.name),
                    replace(self._read_volume(file), modality=self.modality),
                    self._read_record(file),
                )
                for file in degraded_files
            ]
            yield ScreeningCase(strip_format_suffix(clean_file.name.name).removesuffix("_still"), clean, degraded_scans)

    def _read_volume(self, file: SourceFile) -> Volume:
        volume = read_file_volume(file)
        self.on_series(LoadedSeries(str(file.name), volume))
        return volume

    def _read_record(self, degraded_file: SourceFile) -> Any:
        name = degraded_file.name.with_name(f"{strip_format_suffix(degraded_file.name.name)}.json")
        try:
            return parse_json(self.files_by_name[name].path.read_bytes()) if name in self.files_by_name else None
        except ValueError as error:
            raise InputError(f"{name} is not a record written by simulate_motion.") from error

    def _iterate_clean_scans(self) -> Iterator[ScreeningCase]:
        names_by_fingerprint: dict[str, str] = {}
        skip_reasons = []
        for series in iter_series_in_files(self.files):
            if isinstance(series, SkippedSeries):
                skip_reasons.append(str(series))
                continue
            self.on_series(series)
            clean = self._set_modality(resample_to_uniform_spacing(series.volume), series.title)
            # A copy has the same degradation and findings, so it would narrow the intervals and add no evidence.
            if (fingerprint := clean.compute_fingerprint()) in names_by_fingerprint:
                skip_reasons.append(f"{series.title}: it is the same scan as {names_by_fingerprint[fingerprint]}")
                continue
            names_by_fingerprint[fingerprint] = _find_unused_name(series, set(names_by_fingerprint.values()))
            yield ScreeningCase(names_by_fingerprint[fingerprint], clean)
        if not names_by_fingerprint:
            raise build_no_series_error(self.source_name, skip_reasons)
        for reason in skip_reasons:
            self.report(f"Left out {reason}")

    def _set_modality(self, volume: Volume, title: object) -> Volume:
        self.modality = self.modality or infer_modality_code(volume)
        if volume.modality not in ("", self.modality):
            raise InputError(f"{title}: The scan is {volume.modality}, and the screening is for {self.modality}.")
        return replace(volume, modality=self.modality)


def _find_unused_name(series: LoadedSeries, used_names: set[str]) -> str:
    name = base_name = strip_format_suffix(PurePosixPath(series.name).name).strip(".")[:100] or "scan"
    suffix_number = 1
    while name in used_names:
        suffix_number += 1
        name = f"{base_name}-{suffix_number}"
    return name
