"""A diagnosis as page content. The run's page, the report and the comparison all show these."""

from collections.abc import Mapping, Sequence
from functools import partial

from dash import html

from collectors.metrics import LINK_BYTES, LOOPBACK, RECEIVE, TRANSMIT
from dashboards.entries import lost_seconds
from dashboards.pages import findings, parts, trace
from dashboards.pages.parts import UNKNOWN, Part
from dashboards.resources import OF_VERDICT, shown_resources, verdict_title
from dashboards.views import View
from telemetry.models.changes import OUTSIDE_STEPS
from telemetry.models.diagnosis import Diagnosis, NodeSummary, Prediction, Tip, Verdict
from telemetry.models.failure import NAN_LOSS
from telemetry.models.given import Given
from telemetry.text import report
from telemetry.text.units import bit_rate, counted, duration, listed

MOST_NODES = 6
WALL_CLOCK = "Wall clock"


def size_of(diagnosis: Diagnosis, given: Given | None = None) -> str:
    return " · ".join([*report.sizes(diagnosis, given), duration(diagnosis.seconds)])


def _leading_loss(diagnosis: Diagnosis) -> str:
    """Returns the largest loss if it is outside the steps, unless a stall or a failure leads."""
    if diagnosis.stall or diagnosis.failure or report.describe_nan_loss(diagnosis):
        return ""
    return report.describe_largest_loss(diagnosis).capitalize()


def headline(diagnosis: Diagnosis) -> Part:
    title, tags = verdict_title(diagnosis.verdict, diagnosis.cause), []
    is_judged = diagnosis.verdict is not Verdict.INCONCLUSIVE
    if is_judged:
        tags += [parts.tag(diagnosis.cause)] if diagnosis.cause else []
        tags.append(parts.tag(f"{diagnosis.confidence} confidence"))
    if diagnosis.stall or diagnosis.failure:
        tags = [parts.tag(f"before that {title}"), *tags] if is_judged else []
    if loss := _leading_loss(diagnosis):
        title, tags = loss, [parts.tag(f"in the steps {title}", "strong"), *tags]
    if failure := diagnosis.failure:
        how = report.describe_failure(failure, diagnosis.ranks != 1 or bool(failure.rank))
        title = f"{'Stopped' if failure.is_stop else 'Failed'} {how}"
    if diagnosis.stall:
        tags += [parts.tag(title, "alarm")] if failure else []
        title = f"Stalled for {duration(diagnosis.stall.seconds)}"
    if nan_loss := report.describe_nan_loss(diagnosis):
        has_ended = diagnosis.stall or failure
        told = parts.tag(title, "alarm") if has_ended else parts.tag(f"in the steps {title}")
        title, tags = nan_loss, [*[told] * bool(has_ended or is_judged), *tags]
    if slow := [f"rank {each.rank} on {each.node}" for each in diagnosis.stragglers]:
        tags.append(parts.tag(f"straggler: {listed(slow, 2)}", "alarm"))
    return html.Div([html.H2(title), *tags], className="headline")


def verdict(diagnosis: Diagnosis) -> Part:
    """Builds a run's answer. The findings come first among its reasons."""
    found = (each.text for each in diagnosis.findings if each.kind != NAN_LOSS)  # It is the title.
    reasons = [*found, *report.other_evidence(diagnosis)]
    tips = diagnosis.tips or [Tip(text) for text in diagnosis.advice]  # A sweep has only advice.
    return card(
        diagnosis,
        {"Why": parts.bullets(reasons), "What to do": findings.tips(tips)},
        {
            "Where the time goes": findings.functions(diagnosis),
            "In the trace": trace.details(diagnosis.trace),
            WALL_CLOCK: findings.wall_clock(diagnosis),
        },
    )


def card(diagnosis: Diagnosis, paired: Mapping[str, Part], wide: Mapping[str, Part]) -> Part:
    """Builds an answer's card from blocks by their titles, and leaves out those that are None."""
    wide = {**wide, "Not measured": parts.bullets(diagnosis.missing)}
    top = [html.Div([headline(diagnosis), _figures(diagnosis)], className="lead")]
    if _leading_loss(diagnosis):  # The bar under the headline is then the one that shows it.
        steps = html.Div([html.H3("In the steps"), _figures(diagnosis)], className="lead later")
        top = [headline(diagnosis), wide.pop(WALL_CLOCK, None), steps]
    blocks = [
        html.Div([html.H3(title), content], className="wide" if title in wide else None)
        for title, content in {**paired, **wide}.items()
        if content is not None
    ]
    return html.Section(
        [*top, shares(diagnosis), html.Div(blocks, className="reasons")],
        className=f"card answer {tone(diagnosis)}",
    )


def tone(diagnosis: Diagnosis) -> str:
    has_failed = diagnosis.failure and not diagnosis.failure.is_stop
    is_alarming = diagnosis.stall or has_failed or report.describe_nan_loss(diagnosis)
    return "by-stall" if is_alarming else f"by-{OF_VERDICT[diagnosis.verdict].key}"


def _figures(diagnosis: Diagnosis) -> Part:
    step = diagnosis.step_seconds
    known = (
        ("Mean step", step.mean),
        ("95th percentile", step.p95),
        ("Time lost waiting", lost_seconds(diagnosis)),
    )
    return parts.figures({name: duration(value) for name, value in known if value})


def shares(diagnosis: Diagnosis) -> Part:
    if diagnosis.shares.unexplained > 1 - report.NEGLIGIBLE_SHARE:
        return None
    step, keys = diagnosis.step_seconds.mean or 0.0, []
    for resource in shown_resources(diagnosis):
        share = getattr(diagnosis.shares, resource.key)
        keys.append(parts.share_key(resource.key, resource.name, share, share * step))
    bar = parts.share_bar(diagnosis.shares, diagnosis.cause)
    return html.Div([bar, html.Div(keys, className="keys")], className="shares")


def details(view: View) -> Part:
    return html.Dl(
        [
            html.Div([html.Dt(each.question), html.Dd(parts.sentence(" ".join(each.sentences)))])
            for each in view.summary.answers
        ],
        className="details",
    )


def predictions(found: Sequence[Prediction], step_seconds: float | None) -> Part:
    if not found or not step_seconds:
        return parts.note("Nothing is predicted without step times and a clear verdict.")
    longest = max(step_seconds, *(each.high or 0.0 for each in found))
    rows = [["As it ran", _range_bar(step_seconds, None, longest), duration(step_seconds)]]
    for each in found:
        code = html.Code(each.change.replace(",", ", "))
        words = report.CHANGES.get(each.change)
        name = parts.two_lines(words, code) if words else code
        rows.append([name, _predicted_step(each, longest), report.outcome(each)])
    return parts.table(("Change", "Step time", "Prediction (range)"), rows, "predictions")


def _predicted_step(prediction: Prediction, longest: float) -> Part:
    """Draws the step after a change. One outside the steps gets words, as a bar would not move."""
    if not prediction.step_seconds:
        return None
    kinds = {change.partition("=")[0] for change in prediction.change.split(",")}
    if kinds.issubset(OUTSIDE_STEPS):
        return html.Span("The step stays the same", className="note")
    bar = _range_bar(prediction.step_seconds, prediction, longest)
    if kinds.isdisjoint(OUTSIDE_STEPS):
        return bar
    return parts.two_lines(bar, duration(prediction.step_seconds))  # Its outcome is the run's.


def _range_bar(seconds: float, prediction: Prediction | None, longest: float) -> Part:
    marks = [html.Span(className="length", style={"width": f"{seconds / longest:.1%}"})]
    if prediction and prediction.low and prediction.high:
        low, high = prediction.low / longest, prediction.high / longest
        place = {"left": f"{low:.1%}", "width": f"{high - low:.1%}"}
        marks.append(html.Span(className="whisker", style=place))
    return html.Div(marks, className="range predicted" if prediction else "range")


def _loopback_rates(view: View, name: str) -> tuple[float | None, float | None]:
    """Returns what a node's ranks send to each other and receive, which its totals leave out."""
    node = next(node for node in view.run.nodes if node.name == name)
    span = view.steady.span(name) if len(view.steady) else node.span
    rate = partial(node.counters.rate, LINK_BYTES, span, link=LOOPBACK)
    return rate(direction=TRANSMIT), rate(direction=RECEIVE)


def nodes(view: View, chosen: str | None) -> Part:
    diagnosis = view.diagnosis
    if not diagnosis.stragglers and not any(map(report.is_measured, diagnosis.nodes)):
        return None
    slow: dict[str, list[str]] = {}
    for each in diagnosis.stragglers:
        lag = f"rank {each.rank} is {duration(each.seconds_per_step)} a step behind"
        slow.setdefault(each.node, []).append(lag)

    has_gpus = any(node.gpus for node in diagnosis.nodes)

    def row(node: NodeSummary) -> list[Part]:
        rates = (node.transmit_bytes_per_second, node.receive_bytes_per_second)
        rates = _loopback_rates(view, node.name) if view.link == LOOPBACK else rates
        return [
            [node.name, *(parts.tag(text, "alarm") for text in slow.get(node.name, [])[:2])],
            *[node.gpus or UNKNOWN, parts.meter(node.gpu_utilization, "compute")] * has_gpus,
            parts.meter(node.cpu_busy, "compute"),
            *(UNKNOWN if rate is None else bit_rate(rate) for rate in rates if view.shows_network),
        ]

    shown = [node for node in diagnosis.nodes if node.name == chosen]
    shown = shown or sorted(diagnosis.nodes, key=lambda node: node.name not in slow)
    where = f" on {LOOPBACK}" * (view.link == LOOPBACK)
    headings = (
        "Node",
        *(">GPUs", ">GPU utilization") * has_gpus,
        ">CPU busy",
        *(f">Sent{where}", f">Received{where}") * view.shows_network,
    )
    said = f"Means over {'the steady steps' if diagnosis.step_seconds.mean else 'the whole time'}."
    more = len(shown) - MOST_NODES
    return [
        parts.table(headings, map(row, shown[:MOST_NODES]), "nodes"),
        parts.note(said + f" {counted(more, 'more node')} not shown." * (more > 0)),
    ]
