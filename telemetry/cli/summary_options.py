"""The flags of `telemetry diagnose` that ask for the run's summary."""

import argparse

from telemetry.cli.import_options import Checked
from telemetry.text import parsing


def add_summary_options(parser: argparse.ArgumentParser, checked: Checked) -> None:
    add = parser.add_argument_group("the run's summary").add_argument
    add(
        "--details",
        action="store_true",
        help="also answer for throughput, GPUs, loss, learning rate and checkpoints",
    )
    for flag, text in (
        ("--checkpoints", "the job's checkpoints, or the folder that holds them"),
        ("--training-set", "the files or folders of the training data"),
    ):
        add(flag, nargs="+", action="extend", default=[], metavar="PATH", help=text)
    count = checked(parsing.count)
    add("--planned-steps", type=count, metavar="N", help="the step at which it will end")
    add("--samples-per-step", type=count, metavar="N", help="on all ranks together")
