#!/usr/bin/env bash
# Runs pytest in the environment that has PyTorch, with the built package importable.
set -euo pipefail

export PYTHONPATH=$PWD/python_package:$PWD/examples:$PWD/tests/python:$PWD/tests/doubles PYTHONDONTWRITEBYTECODE=1
# Bazel gives each test one core.
export OMP_NUM_THREADS=1
[[ -z ${TORCHAO_PREFIX:-} ]] || PYTHONPATH+=:$TORCHAO_PREFIX
[[ -z ${MPI_PREFIX:-} ]] || PATH=$MPI_PREFIX/bin:$PATH
# What a library prints before it aborts would be lost with a captured file descriptor.
exec ../pytorch/python -m pytest --quiet --capture=sys --junitxml="$XML_OUTPUT_FILE" "$@"
