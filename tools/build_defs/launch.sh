#!/usr/bin/env bash
# Runs the installed command for `bazel run`, in the folder where the user typed it.
set -euo pipefail

command=$(realpath "${RUNFILES_DIR:-$0.runfiles}/geartrain/install/bin/geartrain")
cd "${BUILD_WORKING_DIRECTORY:-.}"
exec "$command" "$@"
