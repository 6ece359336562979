#!/bin/sh
# Starts the node's collector before a job, if it is not running. In slurm.conf:
#
#   Prolog=/etc/slurm/telemetry-prolog.sh
#
# Slurm drains a node whose prolog fails, and holds the job while it runs. So this one never fails,
# and does not wait: a collector that starts late still counts every step.

# Slurm gives a prolog no search path.
PATH=${PATH:-/usr/sbin:/usr/bin:/sbin:/bin}

timeout 5 systemctl start --no-block telemetry-collector.service ||
    echo "telemetry: no collector for job ${SLURM_JOB_ID:-}. The job goes on." >&2
exit 0
