"""`launch HOST HOSTS GPUS COMMAND...`: starts a host's ranks as torchrun does, only sooner."""

import os
import subprocess
import sys


def main():
    host, hosts, gpus = map(int, sys.argv[1:4])
    job = {"WORLD_SIZE": str(hosts * gpus), "LOCAL_WORLD_SIZE": str(gpus)}
    job |= {"MASTER_ADDR": "host0", "MASTER_PORT": "29500"}
    ranks = [
        subprocess.Popen(
            sys.argv[4:],
            env=os.environ | job | {"RANK": str(host * gpus + gpu), "LOCAL_RANK": str(gpu)},
        )
        for gpu in range(gpus)
    ]
    for _ in ranks:
        if status := os.waitstatus_to_exitcode(os.wait()[1]):
            for rank in ranks:
                rank.kill()
            sys.exit(f"a rank ended with status {status}")


if __name__ == "__main__":
    main()
