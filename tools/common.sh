# shellcheck shell=bash
# The set-up that the scripts in tools/ share. It sets `root` to the top of the repository.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

# Runs Bazel in the repository. From version 7, Bazel needs a flag to use WORKSPACE alone. Version 4
# rejects that flag, so it cannot go in .bazelrc.
run_bazel() {
  local flags=()
  if [[ $(bazel --version) =~ ^bazel\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 7)); then
    flags=(--noenable_bzlmod)
  fi
  (cd "$root" && bazel "$1" "${flags[@]}" "${@:2}")
}
