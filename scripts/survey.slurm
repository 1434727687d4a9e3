#!/bin/bash
# A survey under Slurm: sbatch scripts/survey.slurm [options of `ocsearch survey`]
# If the job is stopped, submit the same line again, with any number of tasks: it resumes. See docs/parallel.md.
#SBATCH --job-name=ocsearch
#SBATCH --ntasks=64
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=ocsearch-%j.log

set -eo pipefail

# Load the centre's MPI, then an environment in which ocsearch was installed without the `mpi` extra.
# module load openmpi
source "${OCSEARCH_VENV:-.venv}/bin/activate"

# --kill-on-bad-exit: when one rank dies, the others must not wait for it until the time limit.
# If ocsearch refuses the launcher, add --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH); `srun --mpi=list` shows the choice.
srun --kill-on-bad-exit=1 python -m ocsearch.survey "$@"
