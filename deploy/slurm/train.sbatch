#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#
# sbatch train.sbatch train.py --epochs 3
#
# One wrapper in front of srun records every node, and prints the verdict in the job's output. A
# requeued job keeps its id and becomes a new attempt.
set -euo pipefail

# Where each job has a /tmp of its own (job_container/tmpfs), the collector cannot see into it.
# Give both a local folder with mode 1777 instead:
# export TELEMETRY_SPOOL=/var/spool/telemetry

run_id="$SLURM_JOB_NAME-$SLURM_JOB_ID"
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")

echo "For the verdict, now or later: telemetry diagnose ${run_id@Q}"
# With exec, Slurm waits for the wrapper when it cancels the job.
exec telemetry run --run-id "$run_id" -- \
    srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="${nodes[0]}:29500" \
    "$@"
