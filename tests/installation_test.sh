#!/usr/bin/env bash
# The installed tree stands alone: it moves anywhere, and needs no PyTorch, Python or toolchain.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

tree=$TEST_TMPDIR/moved
cp -RL install "$tree"
nm=$TOOLCHAIN/bin/$(uname -m)-conda-linux-gnu-nm
digits='[3, 1, 4, 1, 5, 9, 2, 6]'

for file in "$tree/bin/geartrain" "$tree"/lib/*.so "$tree"/lib/geartrain/plugins/*/*.so; do
  # Every library that the file loads, directly or not.
  loaded=$(env -i "$(command -v ldd)" "$file")
  [[ $loaded == *libc.so* ]] || fail "ldd says nothing of $file"
  if grep -E "lib(torch|c10|python)|not found|$TOOLCHAIN/lib" <<<"$loaded"; then
    fail "$file needs the above"
  fi
done

for plugin in "$tree"/lib/geartrain/plugins/*/*.so; do
  exported=$("$nm" --dynamic --defined-only --format=just-symbols "$plugin")
  [[ $exported == gt_plugin_entry ]] || fail "$plugin exports: $exported"
done
exported=$("$nm" --dynamic --defined-only --format=just-symbols "$tree/lib/libgeartrain.so")
if grep -v '^gt_' <<<"$exported"; then fail "libgeartrain.so exports the above"; fi

# A sanitizer's build keeps the paths of the headers for its reports, and never ships.
if [[ -z ${INSTRUMENTED:-} ]] && grep -rlF "$(dirname "$TOOLCHAIN")" "$tree"; then
  fail "the above name the build's cache"
fi

# With an empty environment there is no PATH to find Python on. The loader logs all it opens.
answer=$(env -i LD_DEBUG=files LD_DEBUG_OUTPUT="$TEST_TMPDIR/opened" \
  "$tree/bin/geartrain" run examples/digits.pt2 --inputs examples/digits.npy)
[[ $answer == *"$digits"* ]] || fail "the example's answer is $answer"
grep -q 'libpt2\.so' "$TEST_TMPDIR"/opened.* || fail "the loader logged no plugin"
if grep -E 'lib(torch|c10|python)' "$TEST_TMPDIR"/opened.*; then fail "the command opened the above"; fi

# Under `bazel run`, paths are relative to where the user is.
answer=$(BUILD_WORKING_DIRECTORY=$PWD/examples ./geartrain run digits.pt2 --inputs digits.npy)
[[ $answer == *"$digits"* ]] || fail "the launcher's answer is $answer"

headers=$("$tree/bin/geartrain" plugins --include-dir)
[[ -f $headers/geartrain/geartrain.h && -f $headers/geartrain/sdk/plugin.h ]] ||
  fail "$headers lacks the headers"
