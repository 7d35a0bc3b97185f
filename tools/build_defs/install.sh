#!/usr/bin/env bash
# Usage: install.sh TOOLCHAIN LIBRARIES ROOT SOURCE=DESTINATION...
# Copies files into ROOT, with the shared libraries from LIBRARIES that they need, so that the tree
# can be moved anywhere.
set -euo pipefail

toolchain=$1 libraries=$2 root=$3
shift 3
patchelf=$toolchain/bin/patchelf
bundled=$root/lib/geartrain/deps
mkdir -p "$bundled"

# The toolchain's libraries already look for each other in their own folder.
bundle_needs_of() {
  local needs library
  needs=$("$patchelf" --print-needed "$1")
  for library in $needs; do
    # A process can hold one C++ runtime only, so it has to be the system's.
    [[ $library == libstdc++.* || $library == libgcc_s.* ]] && continue
    if [[ -e $libraries/$library && ! -e $bundled/$library ]]; then
      install -m 755 "$libraries/$library" "$bundled/"
      bundle_needs_of "$bundled/$library"
    fi
  done
}

# Protobuf's symbols carry no version, and the loader merges some of them across a whole process.
# Beside a PyTorch that has another release that crashes, so our copy gets names of its own.
isolate_protobuf() {
  local original=$1 private=${1/libprotobuf/libgeartrain_protobuf} file
  local names=$root/protobuf-symbols
  "$toolchain/bin/$(uname -m)-conda-linux-gnu-nm" --dynamic --defined-only --without-symbol-versions \
    --format=just-symbols "$bundled/$original" | sed -n '/google.*protobuf/s/.*/& &.geartrain/p' >"$names"
  mv "$bundled/$original" "$bundled/$private"
  "$patchelf" --set-soname "$private" "$bundled/$private"
  "$patchelf" --rename-dynamic-symbols "$names" "$bundled/$private"
  for file in "${binaries[@]}"; do
    [[ $("$patchelf" --print-needed "$file") == *"$original"* ]] || continue
    "$patchelf" --replace-needed "$original" "$private" "$file"
    "$patchelf" --rename-dynamic-symbols "$names" "$file"
  done
  rm "$names"
}

binaries=()
for pair in "$@"; do
  source=${pair%%=*} copy=$root/${pair#*=}
  if [[ $copy == *.so || $copy == "$root"/bin/* ]]; then
    install -D -m 755 "$source" "$copy"
    lib=\$ORIGIN/$(realpath --relative-to="$(dirname "$copy")" "$root/lib")
    # A RUNPATH would hide the host program's own RPATH. A conda Python would then get the
    # system's libstdc++ through us, which may be too old for the PyTorch that it imports next.
    "$patchelf" --force-rpath --set-rpath "$lib:$lib/geartrain/deps" "$copy"
    bundle_needs_of "$copy"
    binaries+=("$copy")
  else
    install -D -m 644 "$source" "$copy"
  fi
done
isolate_protobuf "$(basename "$bundled"/libprotobuf.so.*)"
