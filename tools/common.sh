# shellcheck shell=bash
# What the scripts share. It sets `root` to the top of the repository.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

# Bazel, in the repository. From version 7 it must be told to use WORKSPACE alone, by a flag that
# version 4 rejects and so .bazelrc cannot hold.
run_bazel() {
  local flags=()
  if [[ $(bazel --version) =~ ^bazel\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 7)); then
    flags=(--noenable_bzlmod)
  fi
  (cd "$root" && bazel "$1" "${flags[@]}" "${@:2}")
}
