"""How one run follows a job across mpirun, srun and the like. docs/launchers.md has the rules."""
