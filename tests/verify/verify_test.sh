#!/usr/bin/env bash
# `run --verify` on a real export: alone, beside a wrong pass, and on a wrong back end.
set -euo pipefail

# Takes an exit code, the command's further options, "--", and the texts that it must print.
expect() {
  local want=$1 options=() code=0 printed
  for (( ; ; )); do
    shift
    [[ $1 == -- ]] && break
    options+=("$1")
  done
  shift
  printed=$(install/bin/geartrain run examples/digits.pt2 --inputs examples/digits.npy \
    "${options[@]}" 2>&1) || code=$?
  for text in "$@"; do
    [[ $code == "$want" && $printed == *"$text"* ]] && continue
    echo "FAILED: ${options[*]}: wanted exit code $want and '$text', but got $code: $printed" >&2
    exit 1
  done
}

# Takes a plugin's name and its manifest's other fields.
install_toy() {
  mkdir "$TEST_TMPDIR/$1"
  ln -s "$PWD/api/testing/libtoy.so" "$TEST_TMPDIR/$1"
  echo "format_version: 1 abi_version: 1 name: '$1' library: 'libtoy.so' $2" \
    >"$TEST_TMPDIR/$1/manifest.textproto"
}

expect 0 --verify -- '[3, 1, 4, 1, 5, 9, 2, 6]' 'The reference agrees to within 0.001.'
expect 0 --verify --json -- '"ok": true' '"output_0"'
expect 1 --verify --tolerance 1e-30 -- 'differs from the reference by more than 1e-30'
expect 2 --tolerance 1e-3 -- '--verify'

install_toy careless 'kind: PASS stages: DECOMPOSE'
careless=(--verify --plugin-dir "$TEST_TMPDIR/careless")
expect 1 "${careless[@]}" --outputs "$TEST_TMPDIR/out" -- "the pass 'careless'" 'node    batch_norm' \
  'module  ' 'train_digits.py:'
[[ ! -e $TEST_TMPDIR/out ]]
expect 1 "${careless[@]}" --json -- '"ok": false' '"pass": "careless"' '"name": "batch_norm"'

install_toy sloppy 'kind: BACKEND'
expect 1 --verify --plugin-dir "$TEST_TMPDIR/sloppy" --device sloppy -- \
  "the kernel 'sub' of the back end 'sloppy'" 'op      add' 'node    batch_norm'
