"""Generates `tianwen.v1` from the repository's .proto files while the wheel is built."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Generate(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        protos, self.out = Path(self.root, "../../proto"), tempfile.mkdtemp()
        outputs = [f"--{kind}_out={self.out}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        files = [str(file.relative_to(protos)) for file in protos.glob("tianwen/v1/*.proto")]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *files], cwd=protos, check=True)
        Path(self.out, "tianwen/v1/__init__.py").touch()
        build_data["force_include"][f"{self.out}/tianwen/v1"] = "tianwen/v1"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.out)
