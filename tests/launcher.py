"""The MPI launcher for the tests: the one beside Python, unless OCSEARCH_TEST_MPIRUN names another."""

import os
import shlex
import sys
from pathlib import Path

MPIRUN = shlex.split(os.environ.get("OCSEARCH_TEST_MPIRUN", "")) or [str(Path(sys.executable).with_name("mpirun"))]
