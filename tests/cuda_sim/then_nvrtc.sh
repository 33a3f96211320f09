#!/bin/bash
# Runs a test on the simulator, then gives the real NVRTC every kernel that it compiled, unless
# OARLOCK_TEST_NVRTC is 0. Further arguments are check_kernels's.
set -euo pipefail

# A random graph costs far more here than on the CPU, so it has a count of its own.
export OARLOCK_TEST_GRAPHS=${OARLOCK_SIM_GRAPHS:-30}
OARLOCK_SIM_DUMP=$TEST_TMPDIR/kernels "$1"
if [[ ${OARLOCK_TEST_NVRTC-} == 0 ]]; then exit; fi
unset OARLOCK_CUDA_PATH
echo sm_80 sm_90 | xargs -n 1 -P 2 tests/cuda_sim/check_kernels "${@:2}" "$TEST_TMPDIR/kernels"
