"""Refuses answers in which one name stands for nodes or jobs of two clusters.

Queries merge the copies that several scrapers make of a series, and would merge these too.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from collectors.metrics import LINK_BYTES
from collectors.run_metrics import NODE
from telemetry.errors import TelemetryError
from telemetry.models.counters import Floats
from telemetry.stores.prometheus.promql import own_labels, quoted
from telemetry.text.units import listed

Labels = Mapping[str, str]

# Two values of one of these are two clusters.
CLUSTER_LABELS = (
    "cluster",
    "cluster_name",
    "cluster_id",
    "k8s_cluster",
    "k8s_cluster_name",
    "kubernetes_cluster",
    "slurm_cluster",
)
# Two values of one of these may also be two scrapers, which then see the same series.
SITE_LABELS = (
    "site",
    "dc",
    "datacenter",
    "region",
    "env",
    "environment",
    "project_id",
    "tenant_id",
    "__tenant_id__",
)
KEPT_LABELS = (*CLUSTER_LABELS, *SITE_LABELS)
NODE_LABELS = (NODE, "nodename", "hostname", "Hostname", "kubernetes_node", "instance")
JOB_LABELS = ("run_id", "hpc_job")
# Scrapers of the same machine or job agree on these.
IDENTITY_LABELS = (*NODE_LABELS, "started", "UUID", "pod", "id")
# Counters that no two machines share, each with the labels of one series, the machine's first.
COMPARED_COUNTERS = {
    LINK_BYTES.name: (NODE, *LINK_BYTES.labels),
    "node_network_receive_bytes_total": ("instance", "device"),
    "container_network_receive_bytes_total": ("pod", "interface"),
}
CONTAINER_LABELS = {"id", "name", "image", "container"}  # A pod's containers repeat its traffic.
MAX_LAG_SECONDS = 60  # Of one scraper's copy behind another's.
MIN_COMPARED_POINTS = 3


class Subject(NamedTuple):
    """What a series tells of."""

    text: str  # As a message names it.
    is_job: bool = False


class NameClashError(TelemetryError):
    def __init__(self, url: str, subject: Subject, label: str, values: Collection[str]) -> None:
        names = sorted(values, key=lambda name: (not name, name))
        example = f"{label}={names[0]}"
        if not re.fullmatch(r"[\w./:-]+", names[0]):
            example = shlex.quote(f"{label}={quoted(names[0])}")
        super().__init__(
            f"{url} has {subject.text} in more than one cluster: the label {label} is "
            f"{listed([repr(name) for name in names])}. Choose one, as in --match {example}."
            + " If it is one job, list the values with =~."
            * subject.is_job
        )


def check_labels(url: str, found: Sequence[Labels], joined: Collection[str]) -> None:
    """Raises if labels show that a node or job in one query's answer is in two clusters.

    One job may have nodes under several values of the labels in `joined`.
    """
    for label in KEPT_LABELS:
        if len({labels.get(label) for labels in found} - {None}) < 2:
            continue
        seen: dict[Subject, dict[str, set[tuple[str, ...]]]] = defaultdict(dict)
        for labels in found:
            own = own_labels(dict(labels))
            identity = tuple(own.get(each, "") for each in IDENTITY_LABELS)
            for subject in _subjects(own):
                if label in labels and not (subject.is_job and label in joined):
                    seen[subject].setdefault(labels[label], set()).add(identity)
        for subject, by_value in seen.items():
            for one, other in combinations(by_value.values(), 2):
                if label in CLUSTER_LABELS or one.isdisjoint(other):
                    raise NameClashError(url, subject, label, by_value)


def _subjects(labels: Labels) -> Iterator[Subject]:
    jobs = [labels[each] for each in JOB_LABELS if each in labels]
    yield from (Subject(f"a run or job {job!r}", is_job=True) for job in jobs)
    if node := next(filter(None, map(labels.get, NODE_LABELS)), None):
        yield Subject(f"a node {node!r}")
    elif "pod" in labels:
        yield Subject(f"a pod {labels['pod']!r}")
        yield Subject("these pods", is_job=True)  # They are taken for one, whatever their names.
    elif not jobs:
        yield Subject("the series that were asked for", is_job=True)


def check_counters(
    url: str, metric: str, found: Sequence[tuple[dict[str, str], Floats]], times: Floats
) -> None:
    """Raises if copies of one of COMPARED_COUNTERS disagree, whatever label tells them apart."""
    key = COMPARED_COUNTERS[metric]
    copies = defaultdict(list)
    for labels, values in found:
        own = own_labels(labels)
        copies[tuple(own.get(each, "") for each in key)].append((labels, values))
    for (name, *_), own_copies in copies.items():
        differences = [
            differing
            for (one, ahead), (other, behind) in permutations(own_copies, 2)
            if (differing := _differing(one, other)) and _is_ahead(ahead, behind, times)
        ]
        if differences:
            # Replicas add differences of their own, so the pair with the fewest has the label.
            label = min(differences, key=len)[0]
            subject = Subject(f"a {'pod' if key[0] == 'pod' else 'node'} {name!r}")
            clusters = {labels.get(label, "") for labels, _ in own_copies}
            raise NameClashError(url, subject, label, clusters)


def _differing(one: Labels, other: Labels) -> list[str]:
    """Returns the labels in which two series differ, the likeliest name of a cluster first."""
    differing = {label for label, _ in one.items() ^ other.items()} - CONTAINER_LABELS
    of_target = ("job", "pod", *NODE_LABELS)
    return sorted(
        differing, key=lambda k: (k not in KEPT_LABELS, k in of_target, "replica" in k, k)
    )


def _is_ahead(one: Floats, other: Floats, times: Floats) -> bool:
    """Whether a counter is mostly above what another reads later, as no copy of that one can be."""
    known = np.flatnonzero(np.isfinite(other))
    if len(known) < 2:
        return False
    both = np.flatnonzero(np.isfinite(one) & (times >= times[known[0]]))
    # A point holds a scrape from up to a step before it.
    lag = times[1] - times[0] + MAX_LAG_SECONDS
    later = np.searchsorted(times[known], times[both] + lag)
    both, later = both[later < len(known)], known[later[later < len(known)]]
    # A counter that was reset in a gap of the other's would seem to be ahead for all of that gap.
    is_soon = times[later] - times[both] <= 3 * lag
    is_above = (one[both] > other[later])[is_soon]
    return bool(is_above.sum() >= max(MIN_COMPARED_POINTS, len(is_above) / 2))
