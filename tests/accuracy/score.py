"""Holds the product's answers against what relieving each resource really gained."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from telemetry.analysis import diagnose
from telemetry.models import changes
from telemetry.stores.archives.store import Archives
from telemetry.stores.recordings.store import Recordings
from tests.accuracy import withheld
from tests.accuracy.truth import Truth

CLASSES = ("compute", "network", "io")
FULL = "probe and counters"


@dataclass(frozen=True)
class Scored:
    name: str
    truth: Truth
    answers: dict  # A diagnosis for each depth of evidence.


def full_diagnosis(folder):
    asked = [changes.scenario(text) for text in Truth.read(folder).changes]
    return diagnose(Recordings(folder / "home").load("job"), asked)


def load(folder):
    """At every depth of evidence, where node_exporter watched the job too."""
    answers = {FULL: full_diagnosis(folder)}
    if (folder / "exporter").exists():
        run = Recordings(folder / "home").load("job")
        answers |= {
            "step times and counters": diagnose(withheld.step_times_and_counters(run)),
            "our counters alone": diagnose(withheld.counters_alone(run)),
            "node_exporter alone": diagnose(Archives(folder / "exporter").load("job")),
        }
    return Scored(folder.name, Truth.read(folder), answers)


def _table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def _share(flags):
    flags = list(flags)
    return f"{np.mean(flags):.0%} ({sum(flags)}/{len(flags)})" if flags else "-"


def report(jobs):
    noises = [job.truth.noise for job in jobs]
    usual = float(np.median(noises))
    truths = {job.name: job.truth.classes(usual) for job in jobs}
    clear = [job for job in jobs if len(truths[job.name]) == 1]
    tied = [job for job in jobs if len(truths[job.name]) > 1]
    yield (
        f"{len(jobs)} jobs: {len(clear)} with one clear answer, {len(tied)} tied. Identical stages "
        f"differed by {usual:.1%} (median) and {np.quantile(noises, 0.9):.1%} (90th percentile).\n"
    )
    rows, matrices, misses = [], [], []
    for depth in jobs[0].answers:
        said = {job.name: job.answers[depth] for job in jobs}
        right = {name: found.verdict in truths[name] for name, found in said.items()}
        wrong = [n for n in said if not right[n] and said[n].verdict != "inconclusive"]
        rows.append(
            [
                depth,
                _share(right[job.name] for job in clear),
                _share(
                    right[j.name] and said[j.name].cause == j.truth.causes[said[j.name].verdict]
                    for j in clear
                ),
                _share(right[job.name] for job in tied),
                _share(name in wrong for name in said),
                _share(said[job.name].confidence == "high" for job in clear),
                _share(found.confidence == "high" for found in said.values()),
                sum(said[name].confidence == "high" for name in wrong),
            ]
        )
        counts = Counter((truths[job.name][0], said[job.name].verdict) for job in clear)
        matrices += [
            [
                depth * (truth == CLASSES[0]),
                truth,
                *(counts[truth, v] for v in (*CLASSES, "inconclusive")),
            ]
            for truth in CLASSES
        ]
        misses += [
            f"- {depth}, {name}: {said[name].verdict} ({said[name].confidence}), "
            f"not {' or '.join(truths[name])}"
            for name in (wrong if depth != FULL else [n for n in said if not right[n]])
        ]
    headings = ["class right", "cause right", "ties right", "wrong, of all", "high confidence"]
    yield _table(["evidence", *headings, "high, of all", "wrong at high"], *rows)
    yield _table(
        ["evidence", "truth", *(f"said {v}" for v in (*CLASSES, "inconclusive"))], *matrices
    )
    yield _regret(jobs)
    yield _what_if(jobs)
    yield _by_framework(jobs, truths)
    yield "\n".join(misses)


def _regrets(jobs, depth=FULL):
    return [job.truth.regret(job.answers[depth].verdict) for job in jobs]


def _regret(jobs):
    rows = []
    for depth in jobs[0].answers:
        regrets = _regrets(jobs, depth)
        sure = _regrets([job for job in jobs if job.answers[depth].confidence != "low"], depth)
        figures = (np.mean(regrets), max(regrets), max(sure, default=0))
        rows.append([depth, *(f"{figure:.1%}" for figure in figures)])
    return _table(["evidence", "mean regret", "worst", "worst at medium confidence or more"], *rows)


def _by_framework(jobs, truths):
    rows = []
    for framework in sorted({job.truth.framework for job in jobs}):
        own = [job for job in jobs if job.truth.framework == framework]
        errors = [error for _, error, _, _ in _outcomes(own)]
        figures = (np.mean(_regrets(own)), np.median(errors), max(errors))
        right = _share(job.answers[FULL].verdict in truths[job.name] for job in own)
        rows.append([framework, right, *(f"{figure:.1%}" for figure in figures)])
    return _table(["framework", "right", "mean regret", "median what-if error", "worst"], *rows)


def _outcomes(jobs):
    """A change that was not predicted counts as an error of 100%."""
    return [
        (
            each.change,
            abs((each.step_seconds or 0) / real - 1),
            (each.low or 0) <= real <= (each.high or 0),
            each,
        )
        for job in jobs
        for each in job.answers[FULL].what_if
        if (real := job.truth.steps.get(each.change))
    ]


def _what_if(jobs):
    outcomes = _outcomes(jobs)
    rows = []
    for change in [*sorted({outcome[0] for outcome in outcomes}), "all"]:
        _, errors, held, found = zip(*(o for o in outcomes if change in (o[0], "all")), strict=True)
        widths = [(each.high - each.low) / each.step_seconds / 2 for each in found if each.high]
        quantiles = (f"{np.quantile(errors, q):.1%}" for q in (0.5, 0.9))
        width = f"±{np.median(widths):.0%}" if widths else "-"
        rows.append([change, len(errors), *quantiles, _share(held), width])
    headings = ["reruns", "median error", "90th percentile", "range held", "median range"]
    return _table(["what if", *headings], *rows)
