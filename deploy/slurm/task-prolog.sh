#!/bin/sh
# Turns the probe on for every job, so that the node's collector serves its steps. In slurm.conf:
#
#   TaskProlog=/etc/slurm/telemetry-task-prolog.sh
#
# A user opts out with SLURM_TELEMETRY=off. docs/launchers.md has the rest.
#
# Slurm kills a task whose prolog fails, so this one starts no program, writes no file and cannot
# fail. But it must be there: under pyxis, Slurm looks for it INSIDE the container.

install=/opt/telemetry # The virtual environment that the collector runs from.
spool=/tmp             # The collector's TELEMETRY_SPOOL.

set +efu # Where sh is bash, it takes these from a user's SHELLOPTS.

boot=
for folder in "$install"/lib/python3*/site-packages/collectors/probe/boot; do
    [ -r "$folder/sitecustomize.py" ] && boot=$folder
done

# Slurm reads our output in lines of up to 4 KiB, and would cut such a path short.
case $PYTHONPATH in *"
"*) exit 0 ;; esac
# In the C locale a length counts bytes.
LC_ALL=C
[ -n "$boot" ] && [ $((${#boot} + ${#PYTHONPATH})) -lt 4000 ] || exit 0

# The user's own path. A step inherits ours from its batch script, which may have added to it.
own=:$PYTHONPATH:
case $own in *":$boot:"*) own=${own%%":$boot:"*}:${own#*":$boot:"} ;; esac
own=${own#:}
own=${own%:}

case $SLURM_TELEMETRY in
off | 0 | no | false)
    [ -z "$TELEMETRY_JOB_SPOOL" ] || echo "unset TELEMETRY_JOB_SPOOL"
    if [ "$own" != "$PYTHONPATH" ]; then
        [ -z "$own" ] || own=${TELEMETRY_JOB_HAD_NO_PATH:+:}$own
        if [ -n "$own" ]; then printf 'export PYTHONPATH=%s\n' "$own"; else echo "unset PYTHONPATH"; fi
    fi
    exit 0
    ;;
esac

printf 'export TELEMETRY_JOB_SPOOL=%s\n' "$spool"
# A script's `$PYTHONPATH:/src` would then have had an empty entry, which the probe puts back.
[ -n "$PYTHONPATH" ] || printf 'export TELEMETRY_JOB_HAD_NO_PATH=%s\n' "$boot"
# `telemetry run` has put its own probe first, which may be of another release.
first=${PYTHONPATH%%:*}
case $first in */probe/boot) [ -r "$first/sitecustomize.py" ] && exit 0 ;; esac
printf 'export PYTHONPATH=%s\n' "$boot${own:+:$own}"
exit 0
