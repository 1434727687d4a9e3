"""``python -m ocsearch.survey``, the form that mpirun and srun launch."""

import sys

from ocsearch.commands.cli import run

if __name__ == "__main__":
    run(["survey", *sys.argv[1:]])
