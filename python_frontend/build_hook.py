"""The Hatch hook that builds the library, the command and the op stubs for a wheel."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python_frontend/oarlock"
LIBRARY = "liboarlock.so.1"  # Stored under its soname, because a wheel cannot hold symlinks.
PLUGIN = "liboarlock_mpi.so"  # Built only where Open MPI is installed.
ADVICE = "`tools/install-packages build` installs or lists what building Oarlock needs"


def bazel(*arguments: str) -> None:
    script = 'source tools/common.sh && run_bazel "$@"'
    if subprocess.run(["bash", "-c", script, "bash", *arguments], cwd=ROOT).returncode:
        raise SystemExit(f"bazel {arguments[0]} failed. {ADVICE}.")


def build_binaries() -> list[Path]:
    """Build with Bazel, copy the stripped binaries into the package, and return their paths."""
    if not shutil.which("bazel"):
        raise SystemExit(f"Bazel is missing. {ADVICE}.")
    is_developers_tree = (ROOT / "bazel-bin").exists()
    try:
        bazel("build", f"//api:{LIBRARY}", "//release:oarlock", "//executor/collective/mpi:plugin")
        files = {f"api/{LIBRARY}": LIBRARY, "release/oarlock": "oarlock-command"}
        if (ROOT / "bazel-bin/executor/collective/mpi" / PLUGIN).exists():
            files[f"executor/collective/mpi/{PLUGIN}"] = PLUGIN
        for built, name in files.items():
            # `install` replaces the file, where a copy would write into one that is in use.
            subprocess.run(
                ["install", "-s", ROOT / "bazel-bin" / built, PACKAGE / name], check=True
            )
    finally:
        if not is_developers_tree:  # Leave no server and no cache for pip's temporary clone.
            bazel("clean", "--expunge")
    return [PACKAGE / name for name in files.values()]


def platform_tag(binaries: list[Path]) -> str:
    """Return the PEP 600 tag for the glibc version that the binaries need. They link only glibc."""
    listing = subprocess.check_output(["readelf", "--version-info", *binaries], text=True)
    minor = max(map(int, re.findall(r"\bGLIBC_2\.(\d+)", listing)))
    return f"manylinux_2_{minor}_{platform.machine()}"


def write_stubs() -> None:
    code = "from oarlock import _stubs; print(_stubs.stubs(), end='')"
    stubs = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=PACKAGE.parent)
    (PACKAGE / "ops.pyi").write_bytes(stubs)


class BuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binaries = build_binaries()
        write_stubs()
        build_data["pure_python"] = False
        # The package uses ctypes and not Python's C API, so one wheel serves every Python version.
        build_data["tag"] = f"py3-none-{platform_tag(binaries)}"
