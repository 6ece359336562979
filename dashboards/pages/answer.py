"""A diagnosis as page content. The run's page, the report and the comparison all show these."""

from collections.abc import Iterable, Sequence

from dash import html

from dashboards.entries import lost_seconds
from dashboards.pages import parts
from dashboards.pages.parts import UNKNOWN, Part
from dashboards.resources import OF_VERDICT, RESOURCES, TITLES
from telemetry.models.diagnosis import Diagnosis, NodeSummary, Prediction, Verdict
from telemetry.models.given import Given
from telemetry.summary.figures import Summary
from telemetry.text import report
from telemetry.text.units import bit_rate, counted, duration, listed

MOST_NODES = 6


def size_of(diagnosis: Diagnosis, given: Given | None = None) -> str:
    return " · ".join([*report.sizes(diagnosis, given), duration(diagnosis.seconds)])


def headline(diagnosis: Diagnosis) -> Part:
    title, tags = TITLES[diagnosis.verdict], []
    is_judged = diagnosis.verdict is not Verdict.INCONCLUSIVE
    if is_judged:
        tags += [parts.tag(diagnosis.cause)] if diagnosis.cause else []
        tags.append(parts.tag(f"{diagnosis.confidence} confidence"))
    if diagnosis.stall or diagnosis.failure:
        tags = [parts.tag(f"before that {title}"), *tags] if is_judged else []
    if failure := diagnosis.failure:
        title = f"{'Stopped' if failure.is_stop else 'Failed'} {report.describe_failure(failure)}"
    if diagnosis.stall:
        tags += [parts.tag(title, "alarm")] if failure else []
        title = f"Stalled for {duration(diagnosis.stall.seconds)}"
    if slow := [f"rank {each.rank} on {each.node}" for each in diagnosis.stragglers]:
        tags.append(parts.tag(f"straggler: {listed(slow, 2)}", "alarm"))
    return html.Div([html.H2(title), *tags], className="headline")


def verdict(diagnosis: Diagnosis) -> Part:
    lists = (
        ("Why", diagnosis.evidence),
        ("What to do", diagnosis.advice),
        ("Not measured", diagnosis.missing),
    )
    return card(diagnosis, lists, [t for t in report.footnotes(diagnosis) if "--attempt" not in t])


def card(
    diagnosis: Diagnosis, lists: Iterable[tuple[str, Sequence[str]]], footnotes: Sequence[str] = ()
) -> Part:
    blocks = [html.Div([html.H3(title), parts.bullets(texts)]) for title, texts in lists if texts]
    return html.Section(
        [
            html.Div([headline(diagnosis), _figures(diagnosis)], className="lead"),
            shares(diagnosis),
            html.Div(blocks, className="reasons"),
            parts.note(*footnotes),
        ],
        className=f"card answer {tone(diagnosis)}",
    )


def tone(diagnosis: Diagnosis) -> str:
    is_alarming = diagnosis.stall or (diagnosis.failure and not diagnosis.failure.is_stop)
    return "by-stall" if is_alarming else f"by-{OF_VERDICT[diagnosis.verdict].key}"


def _figures(diagnosis: Diagnosis) -> Part:
    step = diagnosis.step_seconds
    known = (
        ("Mean step", step.mean),
        ("95th percentile", step.p95),
        ("Time lost waiting", lost_seconds(diagnosis)),
    )
    items = [html.Div([html.Dt(name), html.Dd(duration(value))]) for name, value in known if value]
    return html.Dl(items, className="figures")


def shares(diagnosis: Diagnosis) -> Part:
    if diagnosis.shares.unexplained > 1 - report.NEGLIGIBLE_SHARE:
        return None
    step, keys = diagnosis.step_seconds.mean, []
    for resource in RESOURCES:
        share = getattr(diagnosis.shares, resource.key)
        if report.is_shown(diagnosis.shares, resource.key):
            seconds = (
                html.Small(duration(share * step))
                if step and share >= report.NEGLIGIBLE_SHARE
                else None
            )
            name = [parts.swatch(resource.key), resource.name, html.B(f"{share:.0%}"), seconds]
            keys.append(html.Span(name))
    bar = parts.share_bar(diagnosis.shares)
    return html.Div([bar, html.Div(keys, className="keys")], className="shares")


def details(summary: Summary) -> Part:
    return html.Dl(
        [
            html.Div([html.Dt(each.question), html.Dd(parts.sentence(" ".join(each.sentences)))])
            for each in summary.answers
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
        bar = _range_bar(each.step_seconds, each, longest) if each.step_seconds else None
        rows.append([name, bar, report.outcome(each)])
    return parts.table(("Change", "Step time", "Prediction (range)"), rows, "predictions")


def _range_bar(seconds: float, prediction: Prediction | None, longest: float) -> Part:
    marks = [html.Span(className="length", style={"width": f"{seconds / longest:.1%}"})]
    if prediction and prediction.low and prediction.high:
        low, high = prediction.low / longest, prediction.high / longest
        place = {"left": f"{low:.1%}", "width": f"{high - low:.1%}"}
        marks.append(html.Span(className="whisker", style=place))
    return html.Div(marks, className="range predicted" if prediction else "range")


def nodes(diagnosis: Diagnosis, chosen: str | None) -> Part:
    if not diagnosis.stragglers and not any(map(report.is_measured, diagnosis.nodes)):
        return None
    slow: dict[str, list[str]] = {}
    for each in diagnosis.stragglers:
        lag = f"rank {each.rank} is {duration(each.seconds_per_step)} a step behind"
        slow.setdefault(each.node, []).append(lag)

    has_gpus = any(node.gpus for node in diagnosis.nodes)

    def row(node: NodeSummary) -> list[Part]:
        rates = (node.transmit_bytes_per_second, node.receive_bytes_per_second)
        return [
            [node.name, *(parts.tag(text, "alarm") for text in slow.get(node.name, [])[:2])],
            *[node.gpus or UNKNOWN, parts.meter(node.gpu_utilization, "compute")] * has_gpus,
            parts.meter(node.cpu_busy, "compute"),
            *(UNKNOWN if rate is None else bit_rate(rate) for rate in rates),
        ]

    shown = [node for node in diagnosis.nodes if node.name == chosen]
    shown = shown or sorted(diagnosis.nodes, key=lambda node: node.name not in slow)
    headings = (
        "Node",
        *(">GPUs", ">GPU utilization") * has_gpus,
        ">CPU busy",
        ">Sent",
        ">Received",
    )
    said = f"Means over {'the steady steps' if diagnosis.step_seconds.mean else 'the whole time'}."
    more = len(shown) - MOST_NODES
    return [
        parts.table(headings, map(row, shown[:MOST_NODES]), "nodes"),
        parts.note(said + f" {counted(more, 'more node')} not shown." * (more > 0)),
    ]
