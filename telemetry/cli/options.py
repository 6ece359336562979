"""The parser of all commands. A flag whose `dest` has a dot in it is also a setting."""

import argparse
from collections.abc import Callable
from typing import TypeVar

from collectors import VERSION
from collectors.storage.recording import LONGEST_RUN_ID, is_run_id
from telemetry.cli.fleet_options import add_fleet_options
from telemetry.cli.import_options import add_facts, add_import_options, add_pattern
from telemetry.cli.report_options import add_report_options
from telemetry.cli.run_profile import profiled_steps
from telemetry.cli.summary_options import add_summary_options
from telemetry.cli.watch_options import add_watch_options
from telemetry.models import changes
from telemetry.models.exchange import STRATEGIES
from telemetry.text import parsing

T = TypeVar("T")


def _checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    def check(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


def _run_id(text: str) -> str:
    if not is_run_id(text):
        raise argparse.ArgumentTypeError(f"a run id is 1 to {LONGEST_RUN_ID} printable characters")
    return text


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="telemetry",
        description="Says whether a training run is compute-, network- or I/O-bound, and why.",
        epilog="Recordings are kept in $TELEMETRY_HOME (default: ~/.local/share/telemetry), and "
        "settings are read from $TELEMETRY_CONFIG (default: ~/.config/telemetry/config.toml).",
    )
    parser.add_argument("--version", action="version", version=f"telemetry {VERSION}")
    verbose = "log on stderr what is tried, and each error that is passed over"
    parser.add_argument("--verbose", action="store_true", help=verbose)
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)

    def command(name: str, text: str, usage: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=text, description=text, usage=usage, allow_abbrev=False
        )
        added.set_defaults(usage_error=added.error)
        return added

    run = command(
        "run",
        "run a job unchanged, record it, and print the verdict on stderr",
        "telemetry run [--run-id ID] [--log FILE|-] [--profile STEPS] [--on-stall COMMAND] "
        "-- COMMAND ...",
    )
    run.add_argument(
        "--run-id",
        type=_run_id,
        metavar="ID",
        help="the same on every node (default: from Slurm, MPI, the rendezvous, or the time)",
    )
    run.add_argument("--log", metavar="FILE", help="read steps from this file, or - for its output")
    add_pattern(run.add_argument, _checked)
    run.add_argument(
        "--profile",
        type=_checked(profiled_steps),
        metavar="STEPS",
        help="also take a PyTorch profiler trace: of 5 steps after warm-up, or of steps 200-204",
    )
    run.add_argument(
        "--on-stall",
        metavar="COMMAND",
        help="run this shell command when the job stalls, with the rank and node in its variables",
    )
    run.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help=verbose)
    run.add_argument("command", nargs=argparse.REMAINDER, help="the job, as you would type it")

    watch = command("watch", "record and diagnose a job that is already running")
    add_watch_options(watch, _run_id, _checked)

    importing = command("import", "make a run out of logs and captures that you already have")
    add_import_options(importing, _run_id, _checked)

    diagnose = command("diagnose", "say what bounds a run, and what to do about it")
    diagnose.add_argument("--json", action="store_true", help="print JSON instead of text")
    diagnose.add_argument(
        "--html", metavar="FILE", help="also write a page that stands alone; - prints it instead"
    )
    diagnose.add_argument(
        "--what-if",
        type=_checked(changes.scenario),
        action="append",
        default=[],
        metavar="CHANGE",
        help=f"predict the step after {', '.join(changes.FORMS.values())}; repeat it, or join "
        "changes with commas",
    )
    add_summary_options(diagnose, _checked)
    _add_choice_of_run(diagnose)
    facts = diagnose.add_argument_group("what a run's files do not say, with --nodes N")
    add_facts(facts.add_argument, _checked)
    _add_prometheus(diagnose)

    compare = command(
        "compare",
        "say whether a run is faster than one or more baselines, and why",
        "telemetry compare [OPTIONS] BASELINE [BASELINE ...] RUN",
    )
    compare.add_argument("a", type=_run_id, metavar="BASELINE", help="a run's id, or `latest`")
    compare.add_argument("b", type=_run_id, metavar="RUN", help="the last id is the run to judge")
    compare.add_argument("more", type=_run_id, nargs="*", default=[], help=argparse.SUPPRESS)
    output = compare.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON instead of text")
    output.add_argument("--markdown", action="store_true", help="print it for a pull request")
    compare.add_argument(
        "--fail-if-slower",
        type=_checked(parsing.percentage),
        metavar="PERCENT",
        help="exit with 3 if the same work takes this much longer, such as 10%%, beyond the noise",
    )
    compare.add_argument("--attempts", type=int, nargs=2, metavar="N", help="default: the newest")
    compare.add_argument("--owner", metavar="USER", help="whose runs, in Prometheus")
    _add_prometheus(compare)

    _add_estimate(command("estimate", "work out a step's traffic and time before anything is run"))

    runs = command("runs", "list the runs, newest first")
    runs.add_argument("--json", action="store_true", help="print JSON instead of text")
    _add_prometheus(runs)

    _add_export(command("export", "write a run to CSV, TensorBoard, MLflow or Weights & Biases"))

    report = command("report", "add up a cluster's GPU-hours, and the share lost to each cause")
    add_report_options(report, _checked)
    _add_prometheus(report)

    archive = command("archive", "save a run from Prometheus as a recording")
    _add_choice_of_run(archive)
    _add_prometheus(archive)

    prune = command("prune", "list old recordings, and with --delete delete them")
    prune.add_argument("run_ids", nargs="*", type=_run_id, metavar="RUN_ID", help="default: all")
    prune.add_argument(
        "--older-than",
        type=_checked(parsing.age),
        metavar="TIME",
        help="since they were last written, such as 7d (default: 30d, unless runs are named)",
    )
    prune.add_argument("--delete", action="store_true", help="without it, nothing is changed")

    _add_dashboard(command("dashboard", "serve the runs and their diagnoses to a browser"))

    _add_collect(command("collect", "serve this node's counters and runs to Prometheus"))
    add_fleet_options(command("fleet", "manage the nodes' collectors over SSH"))
    command("doctor", "say what this node can and cannot measure, and how to mend it")
    command("demo", "record and diagnose three small jobs, one bound by each resource")
    return parser


def _add_choice_of_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_id", nargs="?", type=_run_id, metavar="RUN_ID", help="a run's id, or `latest`")
    add("--attempt", type=int, metavar="N", help="default: the newest")
    add("--owner", metavar="USER", help="whose run, where users of one Prometheus share an id")
    add = parser.add_argument_group("a job that was never wrapped").add_argument
    add(
        "--nodes",
        metavar="A,B",
        help="its nodes, as a list or a range such as gpu[01-04]; after a RUN_ID, how many",
    )
    add("--namespace", metavar="NAME", help="or, on Kubernetes, its namespace")
    add("--pod", metavar="PATTERN", help="and its pods, such as 'wmt-worker-*'")
    add("--end", type=_checked(parsing.moment), metavar="TIME", help="default: now")
    add(
        "--link-rate",
        type=_checked(parsing.byte_rate),
        metavar="RATE",
        help="what a node's link really gives, such as 10Gbit/s",
    )


def _add_prometheus(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Prometheus, or a store like it")

    def add(flag: str, metavar: str, text: str) -> None:
        key = flag.removeprefix("--").replace("-", "_").replace("prometheus", "url")
        group.add_argument(flag, dest=f"prometheus.{key}", metavar=metavar, help=text)

    add("--prometheus", "URL", "its address, with any path prefix")
    group.add_argument(
        "--start",
        type=_checked(parsing.moment),
        metavar="TIME",
        help="how far back to look: -2h, 2026-03-01T14:30 or Unix seconds (default: -30d, and "
        "-7d for `report`)",
    )
    add("--match", "LABELS", "read only the series with these labels, such as cluster=east")
    add("--user", "NAME", "for basic authentication")
    add("--password-file", "FILE", "holds that user's password")
    add("--token-file", "FILE", "holds a bearer token")
    add("--ca-file", "FILE", "the certificate authority to trust")
    add("--tenant", "ID", "sent as X-Scope-OrgID")
    add("--timeout", "TIME", "for each query (default: 30s)")


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--to", choices=("csv", "tensorboard", "mlflow", "wandb"), default="csv", type=str.lower)
    add("--output", metavar="PATH", help="the CSV file (default: stdout), or TensorBoard's folder")
    add("--table", choices=("steps", "counters"), help="which one, for CSV (default: steps)")
    _add_choice_of_run(parser)
    _add_prometheus(parser)


def _add_dashboard(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--listen", dest="dashboard.listen", metavar="HOST:PORT", help="default: 127.0.0.1:8050")
    add(
        "--login-file",
        dest="dashboard.login_file",
        metavar="FILE",
        help="admit only those whom this file lists, each as USER:PASSWORD on a line",
    )
    _add_prometheus(parser)


def _add_estimate(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, _checked(parsing.count)
    add("--parameters", type=count, required=True, metavar="N", help="such as 61M or 7B")
    add("--nodes", type=count, required=True, metavar="N")
    add("--gpus-per-node", type=count, default=1, metavar="N")
    add(
        "--link",
        type=_checked(parsing.byte_rate),
        required=True,
        metavar="RATE",
        help="such as 10Gbit/s",
    )
    add("--strategy", choices=STRATEGIES, help="default: all three; in JSON, all-reduce")
    add("--gradient-bits", type=count, default=32, metavar="N", help="default: 32")
    add(
        "--compute-time",
        type=_checked(parsing.positive_seconds),
        metavar="TIME",
        help="of a step on one GPU",
    )
    add("--servers", type=count, metavar="N", help="parameter servers on machines of their own")
    add("--json", action="store_true", help="print JSON instead of text")


def _add_collect(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, metavar: str, text: str) -> None:
        key = flag.removeprefix("--").replace("-", "_")
        parser.add_argument(flag, dest=f"collect.{key}", metavar=metavar, help=text)

    add("--listen", "HOST:PORT", "default: 127.0.0.1:10950")
    add("--node", "NAME", "this node's name in the metrics (default: its host name)")
    parser.add_argument(
        "--containers",
        dest="collect.containers",
        action="store_const",
        const=True,
        help="also serve runs that were wrapped under another host name, as in a pod",
    )
    parser.add_argument(
        "--no-jobs",
        dest="collect.no_jobs",
        action="store_const",
        const=True,
        help="do not look for Slurm jobs and pods, and serve only runs that were wrapped",
    )
    add("--host-root", "FOLDER", "in a container, where the node's /var is mounted under")
    add("--tls-cert", "FILE", "serve HTTPS with this certificate")
    add("--tls-key", "FILE", "its private key, unless the certificate's file holds it")
    add("--user", "NAME", "require basic authentication as this user (default: telemetry)")
    add("--password-file", "FILE", "holds that user's password")
    add("--token-file", "FILE", "require the bearer token that this file holds")
