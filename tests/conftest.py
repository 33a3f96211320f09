"""Fixtures that the Python suites share."""

import ctypes
import subprocess
from pathlib import Path

import pytest

import oarlock as ol

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def run():
    """Run a command that must succeed, and return its standard output."""

    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def load_c(run, tmp_path_factory):
    """Compile C source against the package's own library, and load it into this process."""

    def load_c(source):
        built = tmp_path_factory.mktemp("c") / "plug_in.so"
        library = ol._library.PATH
        flags = ["-shared", "-fPIC", "-I", ROOT / "include", "-I", ROOT, "-o", built]
        run("cc", *flags, "-x", "c", "-", "-x", "none", library, "-lm", input=source)
        return ctypes.CDLL(str(built))

    return load_c
