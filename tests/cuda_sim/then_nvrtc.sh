#!/bin/bash
# Runs a test on the simulator, then gives the real NVRTC every kernel that it compiled, for the
# targets in OARLOCK_TEST_NVRTC: by default sm_90, and for 0 none. It also takes --no-spills.
set -euo pipefail

# A random graph costs far more here than on the CPU, so it has a count of its own.
export OARLOCK_TEST_GRAPHS=${OARLOCK_SIM_GRAPHS:-30}
OARLOCK_SIM_DUMP=$TEST_TMPDIR/kernels "$1"
if [[ ${OARLOCK_TEST_NVRTC-} == 0 ]]; then exit; fi
unset OARLOCK_CUDA_PATH
# Spills differ from target to target, so a test that forbids them takes both.
targets=${OARLOCK_TEST_NVRTC:-sm_90${2:+ sm_80}}
echo "$targets" | xargs -n 1 -P 2 tests/cuda_sim/check_kernels "${@:2}" "$TEST_TMPDIR/kernels"
