"""Finds the node's Slurm jobs and pods by their cgroups, and measures each from outside."""
