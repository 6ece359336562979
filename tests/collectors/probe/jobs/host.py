"""Imports PyTorch once, then forks a fresh process for each rank of each job.

Usage: host.py MODULE [JOB...]. Each rank leaves JOB.RANK.json and JOB.RANK.stderr in this folder.
"""

import importlib
import json
import multiprocessing
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # The first optimizer would import it, in each job anew.
import torch.distributed as dist


def run_rank(job, rank):
    stem = f"{job.__name__}.{rank}"
    os.dup2(os.open(f"{stem}.stderr", os.O_WRONLY | os.O_CREAT), 2)
    torch.manual_seed(0)
    if job.backend == "nccl":
        torch.cuda.set_device(rank)
    if job.ranks > 1:
        store = Path(f"{job.__name__}.store").absolute().as_uri()
        dist.init_process_group(job.backend, store, timedelta(seconds=60), job.ranks, rank)
    answer = job()
    if job.ranks > 1:
        dist.barrier()
    Path(f"{stem}.json").write_text(json.dumps({"pid": os.getpid(), "answer": answer}))


def main(module_name, *names):
    sys.path[0] = str(Path(__file__).parent.parent)
    module = importlib.import_module(f"jobs.{module_name}")
    fork = multiprocessing.get_context("fork").Process
    for name, job in vars(module).items():
        if hasattr(job, "ranks") and (name in names or not names):
            ranks = [fork(target=run_rank, args=(job, rank)) for rank in range(job.ranks)]
            for rank in ranks:
                rank.start()
            for rank in ranks:
                rank.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
