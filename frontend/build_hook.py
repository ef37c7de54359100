"""Hatchling hook: build the viewer, and put the templates and static files inside the wheel's package."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ViewerBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError("Building readerstudy from source needs Node.js 20.19 or later: npm is not on PATH.")
        root = Path(self.root)
        subprocess.run([npm, "ci", "--include=dev", "--no-audit", "--no-fund"], cwd=root / "frontend", check=True)
        subprocess.run([npm, "run", "build"], cwd=root / "frontend", check=True)
        for directory_name in ("templates", "static"):
            build_data["force_include"][str(root / directory_name)] = f"readerstudy/{directory_name}"
