#!/bin/sh
# Install ocsearch and MPI into .venv, then survey the simulated demo sky on two ranks. Arguments go to the survey.
set -eu
cd "$(dirname "$0")/.."
[ -d .venv ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[mpi]"
exec .venv/bin/mpirun -n 2 .venv/bin/python -m ocsearch.survey "$@"
