"""The GPU's own suites, which run on the simulator and on hardware."""

def gpu_suites(test):
    for name in ["kernels_test", "loops_test", "queue_test", "two_ranks_test"]:
        test(
            name = name,
            srcs = ["//tests/executor/gpu/cuda:%s.c" % name],
            deps = ["//tests/executor:sharding"],
        )
