"""What is specific to mpirun, srun, torchrun and the like. docs/launchers.md has the rules."""
