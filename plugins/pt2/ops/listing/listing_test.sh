#!/usr/bin/env bash
# Fails when the page of operators differs from what the table gives.
set -euo pipefail

if ! "$1" | diff "$2" -; then
  echo "$2 is stale. Run: tools/bazel run //plugins/pt2/ops/listing >$2"
  exit 1
fi
