"""Holds the product's answers against what relieving each resource really gained."""

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np

from telemetry import changes
from telemetry.analysis import diagnose
from telemetry.stores.archives import Archives
from telemetry.stores.recordings import Recordings
from tests.accuracy import withheld
from tests.accuracy.draw import RELIEFS, UNCHANGED

CLASSES = ("compute", "network", "io")
FULL = "probe and counters"


@dataclass(frozen=True)
class Truth:
    """`trials` has the job's own mean steps: as recorded, unchanged, and after each change."""

    trials: dict
    storage: str | None

    @property
    def steps(self):
        return {name: float(np.mean(each)) for name, each in self.trials.items()}

    @property
    def noise(self):
        """Between the recorded steps and an identical rerun."""
        return abs(self.steps[UNCHANGED] / self.steps["recorded"] - 1)

    def classes(self, usual_noise):
        """The resource whose relief gained most, then any that tied with it."""
        base = np.mean(self.trials["recorded"] + self.trials[UNCHANGED])
        gains = {name: 1 - self.steps.get(text, base) / base for name, text in RELIEFS.items()}
        ranked = sorted(gains, key=gains.get, reverse=True)
        repeats = [
            np.ptp(self.trials.get(text, [0])) / base for text in (*RELIEFS.values(), UNCHANGED)
        ]
        noise = max(np.sqrt(np.mean(np.square(repeats))), usual_noise)
        return [name for name in ranked if gains[ranked[0]] - gains[name] <= noise]

    def cause(self, verdict):
        return {"compute": "cpu", "network": "bandwidth", "io": self.storage}[verdict]


@dataclass(frozen=True)
class Scored:
    name: str
    truth: Truth
    answers: dict  # A diagnosis for each depth of evidence.


def load(folder):
    truth = Truth(**json.loads((folder / "truth.json").read_text()))
    run = Recordings(folder / "home").load("job")
    asked = [changes.scenario(text) for text in truth.steps if "=" in text]
    answers = {
        FULL: diagnose(run, asked),
        "step times and counters": diagnose(withheld.step_times_and_counters(run)),
        "our counters alone": diagnose(withheld.counters_alone(run)),
        "node_exporter alone": diagnose(Archives(folder / "exporter").load("job")),
    }
    return Scored(folder.name, truth, answers)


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
                    right[j.name] and said[j.name].cause == j.truth.cause(said[j.name].verdict)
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
    yield _what_if(jobs)
    yield "\n".join(misses)


def _what_if(jobs):
    """A change that was not predicted counts as an error of 100%."""
    outcomes = [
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
    rows = []
    for change in [*sorted({outcome[0] for outcome in outcomes}), "all"]:
        _, errors, held, found = zip(*(o for o in outcomes if change in (o[0], "all")), strict=True)
        widths = [(each.high - each.low) / each.step_seconds / 2 for each in found if each.high]
        quantiles = (f"{np.quantile(errors, q):.1%}" for q in (0.5, 0.9))
        rows.append([change, len(errors), *quantiles, _share(held), f"±{np.median(widths):.0%}"])
    headings = ["reruns", "median error", "90th percentile", "range held", "median range"]
    return _table(["what if", *headings], *rows)
