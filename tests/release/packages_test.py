"""Builds the wheel and the C archive, and uses each outside the checkout, as a user would."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

import oarlock as ol

SONAME = "liboarlock.so.1"
GLIBC = re.compile(r"lib(c|m|mvec|dl|rt|pthread)\.so\.\d|ld-linux.*")
TRAIN = """
import copy, os, oarlock as ol
program = ol.Program()
x, y = program.input("x", [-1, 96]), program.input("y", [-1, 96])
ol.Adam(0.05).minimize(ol.mse_loss(ol.linear(x, units=96), y))
program = copy.copy(program)  # Copying serializes the program, which exercises protobuf-c.
eye = [[float(i == j) for i in range(96)] for j in range(96)]
history = ol.Executor(program).fit({"x": eye, "y": eye}, epochs=50, batch_size=96)
assert history[-1]["loss"] < history[0]["loss"] / 10
assert ol.__file__.startswith(os.getcwd())
print(history[-1]["loss"])
"""


@pytest.fixture(scope="module")
def wheel(root, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, root)
    (path,) = folder.iterdir()
    return path


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def repository(root, run, tmp_path):
    """Copies the working tree into a new git repository, for pip to install from."""
    folder = tmp_path / "repository"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=root).split("\0"):
        if (root / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name)
    if cache := os.environ.get("OARLOCK_TEST_BAZEL_CACHE"):
        (folder / "user.bazelrc").write_text(f"build --disk_cache={cache}\n")
    run("git", "init", folder)
    run("git", "add", "--all", "--force", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "root", "repository"])
def test_pip_installs_the_package_and_the_command(source, request, root, run, tmp_path):
    target = request.getfixturevalue(source)
    target = f"git+file://{target}" if source == "repository" else target
    scripts = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    run(*pip, "install", "--no-compile", target)

    assert float(run(scripts / "python", "-c", TRAIN, cwd=tmp_path)) > 0
    assert "head" in run(scripts / "oarlock", "inspect", root / "examples/fashion_mlp.pbtxt")
    assert subprocess.run([scripts / "oarlock", "trian"], capture_output=True).returncode == 2


def test_the_command_dies_quietly_on_a_closed_pipe(root):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, root / "python_frontend/command.py", "ops"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_the_wheel_is_small_and_complete(wheel, unpacked, root, run):
    assert wheel.stat().st_size < 15_000_000
    assert re.fullmatch(r"oarlock-[\d.]+-py3-none-manylinux_\w+\.whl", wheel.name)
    for name in SONAME, "py.typed", "ops.pyi":
        assert (unpacked / "oarlock" / name).exists()
    (metadata,) = unpacked.glob("*.dist-info/METADATA")
    needs = re.findall(r"^Requires-Dist: (\w+)[^;\n]*(.*)", metadata.read_text(), re.M)
    assert needs == [("numpy", ""), ("onnx", "; extra == 'onnx'")]

    (notices,) = unpacked.glob("*.dist-info/licenses/**/NOTICES")
    linked = run("git", "grep", "-ohE", r"lib[a-z0-9_-]+\.a\b", "--", "*BUILD", "*.bzl", cwd=root)
    assert set(linked.split()) == set(re.findall(r"^==== .* \((.*)\)", notices.read_text(), re.M))


def test_the_wheels_tag_is_the_one_that_auditwheel_finds(wheel, run):
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert f'consistent with the following platform tag: "{wheel.stem.split("-")[-1]}"' in report


def test_the_library_needs_only_glibc_and_exports_only_the_header(unpacked, root, run):
    for name, ours in (SONAME, []), ("liboarlock_mpi.so", []), ("oarlock-command", [SONAME]):
        needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", unpacked / "oarlock" / name))
        assert [library for library in needed if not GLIBC.fullmatch(library)] == ours
    symbols = run("nm", "-Dj", "--defined-only", unpacked / "oarlock" / SONAME).split()
    header = (root / "include/oarlock.h").read_text()
    assert set(symbols) == set(re.findall(r"^(?!typedef)\w[^(\n]*?(oar_\w+)\(", header, re.M))


def test_it_shares_a_process_with_numpy_pytorch_and_protobuf_in_any_order(unpacked, run):
    others = """
assert (numpy.ones((99, 99)) @ numpy.ones((99, 99))).sum() == 99**3
assert (torch.ones(99, 99) @ torch.ones(99, 99)).sum() == 99**3
Text = google.protobuf.wrappers_pb2.StringValue
assert Text.FromString(Text(value="a").SerializeToString()).value == "a"
"""
    # Whichever of oarlock and torch is imported first brings NumPy in.
    orders = itertools.permutations(["oarlock", "torch", "google.protobuf.wrappers_pb2"])
    imports = [f"import {', '.join(order)}, numpy" for order in orders]
    imports.append("import numpy, google.protobuf.wrappers_pb2, torch, oarlock")
    losses = {run(sys.executable, "-c", i + others + TRAIN + others, cwd=unpacked) for i in imports}
    assert losses == {run(sys.executable, "-c", TRAIN, cwd=unpacked)}


def test_ranks_join_through_the_wheels_plugin_and_refuse_without_it(unpacked, root, run, tmp_path):
    script = "import oarlock as ol; print(ol.Executor(ol.Program()).world_size)"
    command = [
        root / "tests/executor/collective/mpi/mpirun",
        "-n",
        "2",
        sys.executable,
        "-c",
        script,
    ]
    assert run(*command, cwd=unpacked).count("2") == 2

    shutil.copytree(unpacked, tmp_path / "bare", ignore=shutil.ignore_patterns("*_mpi.so"))
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path / "bare")
    assert done.returncode == 1
    assert "several processes need the MPI plug-in" in done.stderr
    assert run(sys.executable, "-c", script, cwd=tmp_path / "bare") == "1\n"


def test_a_type_checker_knows_the_op_functions(run, tmp_path):
    (tmp_path / "user.py").write_text("""
import oarlock as ol
x = ol.Program().input("x", ["batch", 4])
y: ol.Value = ol.dropout(2 * ol.linear(x, units=3)[:, 0], p=0.1)
both: tuple[ol.Value, ol.Value] = ol.dropout(ol.reshape(x, [x.shape[0], -1]), return_mask=True)
ol.linear(x, unit=3)  # type: ignore[call-arg]
ol.mse_loss(x, x, reduction="average")  # type: ignore[arg-type]
ol.linaer(x)  # type: ignore[attr-defined]
""")
    run(sys.executable, "-m", "mypy", "--strict", "user.py", cwd=tmp_path)


def test_c_programs_build_against_the_archive(root, run, tmp_path):
    archive = run(root / "tools/release", tmp_path).strip()
    run("tar", "--extract", "--file", archive, "--one-top-level=elsewhere", cwd=tmp_path)
    (prefix,) = (tmp_path / "elsewhere").iterdir()
    environment = {"PATH": os.environ["PATH"], "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    script = 'cc -Wall -Wextra -Werror "$0" $(pkg-config --cflags --libs oarlock) -lm && ./a.out'
    for name, result in ("classify", "probability"), ("custom_ops", "rate 1.5000"):
        source = prefix / f"share/oarlock/examples/{name}.c"
        assert result in run("sh", "-c", script, source, cwd=tmp_path, env=environment)
    assert f"[{SONAME}]" in run("readelf", "-d", tmp_path / "a.out")

    run("c++", "-Wall", "-Werror", "-fsyntax-only", "-x", "c++", prefix / "include/oarlock.h")
    version = run("pkg-config", "--modversion", "oarlock", env=environment)
    assert run(prefix / "bin/oarlock", "--version") == f"oarlock {version}"
    assert (prefix / "share/oarlock/NOTICES").exists()
    bench = [prefix / "bin/oarlock", "bench", root / "bench/models/mlp-tiny.pbtxt", "--steps", 20]
    assert "median_us" in run(root / "tests/executor/collective/mpi/mpirun", "-n", 2, *bench)
    with open(root / "examples/fashion_mlp.pbtxt") as model:
        schema = ["-I", prefix / "share/oarlock", "program.proto"]
        run("protoc", *schema, "--encode=oarlock.Program", stdin=model, errors="replace")


def test_the_c_manuals_code_runs(root, load_c, tmp_path, monkeypatch):
    blocks = re.findall(r"```c\n(.*?)```", (root / "docs/c.md").read_text(), re.S)
    driver = """
int drive(void) {
  oar_program *program;
  return oar_program_create(NULL, &program) || build(program) ||
         oar_program_save(program, "surrogate.pbtxt") || train((float[6]){1}, (float[1]){5}, 1);
}"""
    monkeypatch.chdir(tmp_path)
    assert load_c("".join(blocks) + driver).drive() == 0
    executor = ol.Executor(ol.load("surrogate.pbtxt"))
    executor.load("surrogate.safetensors")
    assert executor.infer({"x": [[1, 0, 0, 0, 0, 0]], "y": [[5]]}, ["loss"])[0] < 1e-4
