#!/usr/bin/env bash
# Usage: install.sh TOOLCHAIN ROOT SOURCE=DESTINATION...
# Copies files into ROOT, with the toolchain's shared libraries that they need, so that the tree
# can be moved anywhere.
set -euo pipefail

toolchain=$1 root=$2
shift 2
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
    if [[ -e $toolchain/lib/$library && ! -e $bundled/$library ]]; then
      cp "$toolchain/lib/$library" "$bundled/"
      bundle_needs_of "$bundled/$library"
    fi
  done
}

for pair in "$@"; do
  source=${pair%%=*} copy=$root/${pair#*=}
  if [[ $copy == *.so || $copy == "$root"/bin/* ]]; then
    install -D -m 755 "$source" "$copy"
    lib=\$ORIGIN/$(realpath --relative-to="$(dirname "$copy")" "$root/lib")
    "$patchelf" --set-rpath "$lib:$lib/geartrain/deps" "$copy"
    bundle_needs_of "$copy"
  else
    install -D -m 644 "$source" "$copy"
  fi
done
