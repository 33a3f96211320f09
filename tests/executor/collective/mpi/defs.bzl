"""Tests that every rank of an mpirun runs."""

load("@mpi//:defs.bzl", "if_mpi")
load("//tools:rules.bzl", "oar_binary")

def oar_ranks_test(name, src, ranks, deps, tags):
    """A cmocka test, once for each count and transport in `ranks`. Without Open MPI there is none."""
    if not if_mpi([name]):
        return
    oar_binary(name = name, testonly = True, srcs = [src], deps = deps)
    for count, transport in ranks.items():
        native.sh_test(
            name = "%s_%d" % (name, count),
            srcs = ["mpirun"],
            args = ["-n", str(count), "-x", "LD_LIBRARY_PATH=executor/collective/mpi", "$(location %s)" % name],
            env = {"OARLOCK_TEST_GRAPHS": "25", "OMPI_MCA_btl": "self," + transport},
            data = [name, "tsan.supp", "//executor/collective/mpi:plugin"],
            tags = tags,
        )
