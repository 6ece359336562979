"""The flags of `telemetry fleet`."""

import argparse


def add_fleet_options(parser: argparse.ArgumentParser) -> None:
    parser.add_subparsers(dest="action", metavar="ACTION", required=True)
