"""``python -m ocsearch.survey``, the form that mpirun and srun launch."""

import sys

from ocsearch.commands.cli import main

if __name__ == "__main__":
    main(["survey", *sys.argv[1:]])
