"""Finds Open MPI, which only the plug-in and its tests are compiled against.

The repository offers `:headers`, `:run_path` for what loads the library, `:mpi` for what links it,
and `defs.bzl` with if_mpi(). With no Open MPI `mpicc` on the PATH, or with
`--repo_env=OARLOCK_MPI=0`, it has no targets.
"""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "headers",
    hdrs = ["include/mpi.h", "include/mpi_portable_platform.h"],
    includes = ["include"],
)

cc_library(name = "run_path", linkopts = %r)

cc_library(name = "mpi", linkopts = %r, deps = [":headers"])
"""

_DEFS = """
def if_mpi(items):
    return items if %r else []
"""

def _ask(context, question):
    """Returns the words of `mpicc --showme:QUESTION`, or none if mpicc is not Open MPI's."""
    mpicc = context.which("mpicc")
    if not mpicc or context.os.environ.get("OARLOCK_MPI") == "0":
        return []
    answer = context.execute([mpicc, "--showme:" + question])
    return answer.stdout.strip().split(" ") if answer.return_code == 0 else []

def _open_mpi(context):
    folders = [folder for folder in _ask(context, "incdirs") if context.path(folder + "/mpi.h").exists]
    if folders:
        context.symlink(folders[0], "include")
    link = _ask(context, "link")
    run_path = [flag for flag in link if flag.startswith("-Wl,")]
    context.file("BUILD", _BUILD % (run_path, link) if folders else "")
    context.file("defs.bzl", _DEFS % bool(folders))

open_mpi = repository_rule(
    implementation = _open_mpi,
    environ = ["OARLOCK_MPI", "PATH"],
    local = True,
)
