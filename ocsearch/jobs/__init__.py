"""Running tasks on MPI ranks or local processes, so that a job can be killed and resumed. It knows no astronomy."""
