"""Any program that reads one NIfTI file and writes another."""

import hashlib
import os
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from correction.runners.base import ModelKind, ModelOutput, ModelRunner, ProgressCallback
from correction.runners.processes import run_process
from imaging.model_output import NON_FINITE_MESSAGE, align_to_grid
from imaging.scan_results import NAN_PADDING_NOTE, SourceFile
from imaging.volume import Volume
from readerstudy.common.errors import InputError, prefix_errors

PLACEHOLDER_PATTERN = re.compile(r"\{(input|output|directory)\}")
SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1"}


@dataclass(frozen=True)
class Program:
    """arguments: the command, with its placeholders. file_hashes: the SHA-256 of each file that it names."""

    arguments: list[str]
    working_directory: str
    timeout_seconds: int
    file_hashes: dict[str, str]

    def get_default_name(self) -> str:
        """Return the name of the first file that the command names, such as a script, or else of the executable."""
        return Path(next(iter(self.file_hashes), self.arguments[0])).name


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def parse_program(command: str, timeout_seconds: int) -> Program:
    """Split `command` as a POSIX shell would, and bind it to the current directory and PATH."""
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise InputError(f"The command of --run cannot be parsed: {error}.") from error
    for placeholder in ("{input}", "{output}"):
        if not any(placeholder in argument for argument in arguments[1:]):
            raise InputError(f"The command of --run has no {placeholder}. Write it as 'CMD {{input}} {{output}}'.")
    if operators := SHELL_OPERATORS.intersection(arguments):
        raise InputError(f"The command of --run is not given to a shell, so {min(operators)} needs a script.")
    if not (executable := shutil.which(arguments[0])):
        raise InputError(f"The program {arguments[0]} was not found, or is not executable.")
    arguments[0] = str(Path(executable).absolute())
    return Program(arguments, str(Path.cwd()), timeout_seconds, _hash_named_files(arguments))


def _hash_named_files(arguments: list[str]) -> dict[str, str]:
    """Hash the scripts and weights in `arguments`. A binary executable is omitted, as system updates replace it."""
    names = [argument.partition("=")[2] if argument.startswith("-") else argument for argument in arguments[1:]]
    with Path(arguments[0]).open("rb") as executable:
        if executable.read(2) == b"#!":
            names.insert(0, arguments[0])
    # Unlike Path.is_file, os.path.isfile accepts an argument that is too long for a file name.
    return {name: compute_file_hash(Path(name)) for name in names if os.path.isfile(name)}  # noqa: PTH113


def _read_output(path: Path, *, is_projection: bool) -> Volume:
    from imaging.nifti import read_nifti

    with prefix_errors(path.name):
        series = read_nifti(SourceFile(PurePosixPath(path.name), path), is_projection=is_projection)
    # A scan may have NaN around its field of view, but the program's input had none.
    if NAN_PADDING_NOTE in series.notes:
        raise InputError(NON_FINITE_MESSAGE)
    return series.volume


class ProgramRunner(ModelRunner):
    kind = ModelKind.PROGRAM

    def __init__(self, program: Program, *, name: str, sha256: str, version: str = "", modality: str = "") -> None:
        self.program, self.name, self.sha256, self.version, self.modality = program, name, sha256, version, modality
        for file_name, expected_hash in program.file_hashes.items():
            path = Path(program.working_directory, file_name)
            if not path.is_file() or compute_file_hash(path) != expected_hash:
                raise InputError(
                    f"{path.name} has changed or is missing since {name} was added. Restore it, or add the program "
                    "again with add_model and make the arm with that model."
                )

    def _compute_output(self, volume: Volume, progress: ProgressCallback) -> ModelOutput:
        from imaging.nifti import write_nifti

        self._check_modality(volume)
        # NIfTI cannot store uneven slice gaps. The slices are written as they are, so that none is interpolated.
        nifti_volume = replace(volume, slice_indices=None)
        with tempfile.TemporaryDirectory(prefix="readerstudy-", ignore_cleanup_errors=True) as directory_name:
            directory = Path(directory_name).absolute()
            paths = {"input": directory / "input.nii.gz", "output": directory / "output.nii.gz", "directory": directory}
            write_nifti(nifti_volume, paths["input"], compress=True)
            result = run_process(
                [PLACEHOLDER_PATTERN.sub(lambda match: str(paths[match[1]]), part) for part in self.program.arguments],
                timeout_seconds=self.program.timeout_seconds,
                on_poll=lambda: progress(0),
                working_directory=self.program.working_directory,
            )
            if result.status != 0:
                raise result.build_error(self.name)
            if not paths["output"].is_file():
                raise result.build_error(self.name, "wrote no file at {output}")
            output_volume = _read_output(paths["output"], is_projection=len(volume.voxels) == 1)
        progress(1)
        return ModelOutput(volume.replace_voxels(align_to_grid(output_volume, nifti_volume).voxels), {})
