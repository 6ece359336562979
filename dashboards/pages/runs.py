"""The home page: every run, and which of them waste their hardware."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update

from dashboards.addresses import Address
from dashboards.entries import Entry, ShortDiagnosis
from dashboards.groups import Runs, ungroup_sweeps
from dashboards.pages import parts
from dashboards.pages.parts import UNKNOWN, Part
from dashboards.repository import Overview, RunRepository
from dashboards.resources import OF_VERDICT, verdict_title
from dashboards.view_choices import ViewChoice, ViewChoices
from telemetry.analysis import thresholds
from telemetry.models.diagnosis import Verdict
from telemetry.text.report import verdict_name, when
from telemetry.text.units import counted, duration

REFRESH_MILLISECONDS = 2000
PAGE_ROWS = 50
WORST_SHOWN = 3
HEADINGS = (
    "Run",
    "Verdict",
    "Where the step goes",
    ">Step",
    ">Time lost",
    ">Nodes",
    "Owner",
    "State",
)
VERDICTS = {
    "": "Any verdict",
    **{str(verdict): verdict_title(verdict, None) for verdict in Verdict},
}
VERDICTS[Verdict.IO] = "I/O- or input-bound"
VERDICTS |= {"stalled": "Stalled", "straggler": "With a straggler"}
STATES = {"": "Any state", "live": "Live", "ended": "Ended", "failed": "Failed or killed"}
FAILED_STATES = ("failed", "killed", "lost")
NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e-\d+)?)")
FILTERS = ("search", "verdict", "state", "order")
CHOICES = ViewChoices(
    {
        **{key: ViewChoice(key) for key in ("search", "verdict", "state")},
        "sort": ViewChoice("order", "newest"),
        "p": ViewChoice("page-number", "1", "data"),
    }
)


def _lost(entry: Entry) -> float:
    return (entry.diagnosis and entry.diagnosis.lost_seconds) or 0.0


def _lost_share(entry: Entry) -> float:
    return _lost(entry) / entry.summary.seconds if entry.summary and entry.summary.seconds else 0.0


def _lost_by_all(entry: Entry) -> float:
    return _lost(entry) * max(entry.diagnosis.ranks if entry.diagnosis else 1, 1)


def _natural(entry: Entry) -> list[str | float]:
    """Returns a key that sorts the numbers in a name by their value, as `lr/2` before `lr/10`."""
    pieces = NUMBER.split(entry.run_id.casefold())
    return [float(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


ORDERS: dict[str, tuple[str, Callable[[Entry], Any]]] = {
    "newest": ("Newest", lambda entry: -entry.started),
    "lost": ("Time lost", lambda entry: -_lost(entry)),
    "lost-by-all": ("Time lost × ranks", lambda entry: -_lost_by_all(entry)),
    "share": ("Share of time lost", lambda entry: -_lost_share(entry)),
    "step": ("Step time", lambda entry: -((entry.diagnosis and entry.diagnosis.step_seconds) or 0)),
    "nodes": ("Nodes", lambda entry: -(entry.summary.nodes if entry.summary else 0)),
    "name": ("Name", _natural),
}


def page(query: Mapping[str, str]) -> Part:
    search = dcc.Input(id="search", type="search", placeholder="Run, owner, cause or state")
    orders = {key: name for key, (name, _) in ORDERS.items()}
    controls = [
        parts.field("Search", search, "wide"),
        parts.field("Verdict", parts.choice("verdict", VERDICTS, "")),
        parts.field("State", parts.choice("state", STATES, "")),
        parts.field("Sort by", parts.choice("order", orders, "newest")),
    ]
    pager = [
        html.Span(id="count", className="note", role="status"),
        html.Button("Previous", id="previous"),
        html.Button("Next", id="next"),
    ]
    listing = [
        html.Div(controls, className="controls"),
        html.Div(id="rows"),
        html.Div(pager, className="pager"),
    ]
    content = [
        dcc.Interval(id="runs-tick", interval=REFRESH_MILLISECONDS),
        dcc.Store(id="shown", data={}),
        dcc.Store(id="page-number"),
        html.Header(html.H1("Runs"), className="title"),
        html.Div(id="overview"),
        html.Section(listing, id="listing", className="card", hidden=True),
    ]
    return CHOICES.restored(content, query)


def connect(app: Dash, repository: RunRepository) -> None:
    CHOICES.connect(app)
    app.clientside_callback(
        ClientsideFunction("telemetry", "turnPage"),
        Output("page-number", "data"),
        [Input(key, "value") for key in FILTERS]
        + [Input(key, "n_clicks") for key in ("previous", "next")],
        [State("page-number", "data"), State("shown", "data")],
        prevent_initial_call=True,
    )

    @app.callback(
        [Output(key, "children") for key in ("overview", "rows", "count")]
        + [Output("listing", "hidden"), Output("shown", "data")]
        + [Output(key, "disabled") for key in ("previous", "next")],
        [Input(key, "value") for key in FILTERS]
        + [Input("page-number", "data"), Input("runs-tick", "n_intervals")],
        State("shown", "data"),
    )
    def refresh(search: str | None, verdict: str, state: str, order: str, *rest: Any) -> list[Any]:
        shown, found = rest[-1], repository.overview(may_wait=not ctx.triggered_id)
        runs = chosen(found.runs, search or "", verdict, state, order)
        number = int(rest[0][:9]) if rest[0].isdecimal() else 1
        pages, filters = max(-(-len(runs) // PAGE_ROWS), 1), [search, verdict, state, order]
        first = (max(min(number, pages), 1) - 1) * PAGE_ROWS
        stamp = str(hash((*found.runs, *found.problems, *found.notes, found.is_complete)))
        if (now := {"first": first, "pages": pages, "filters": filters, "stamp": stamp}) == shown:
            return [no_update] * 7
        rows = [_row(*run) for run in runs[first : first + PAGE_ROWS]]
        count = f"{first + 1:,} to {first + len(rows):,} of {counted(len(runs), 'run')}"
        if pending := sum(entry.is_pending for _, entry in ungroup_sweeps(found.runs)):
            count += f" · {pending:,} still to be diagnosed"
        return [
            _overview(found, repository),
            parts.table(HEADINGS, rows, "runs") if rows else None,
            count if rows else "No run matches.",
            not found.runs,
            now,
            first == 0,
            first + PAGE_ROWS >= len(runs),
        ]


def chosen(runs: Runs, search: str, verdict: str, state: str, order: str) -> Runs:
    """Filters and sorts the list. To find failures or verdicts, it lists experiments singly."""

    def matches(entry: Entry) -> bool:
        kinds = _kinds(entry.diagnosis) if entry.diagnosis else []
        text = " ".join([entry.run_id, entry.owner or "", *kinds, *_states(entry)]).casefold()
        return (
            all(word in text for word in search.casefold().split())
            and (not verdict or verdict in kinds)
            and (not state or state in _states(entry))
        )

    if search.strip() or verdict or state == "failed":
        runs = ungroup_sweeps(runs)
    return sorted(
        (run for run in runs if matches(run[1])), key=lambda run: ORDERS[order][1](run[1])
    )


def _states(entry: Entry) -> list[str]:
    state = entry.summary.state if entry.summary else ""
    return [state, "live" if entry.is_live else "ended", *["failed"] * (state in FAILED_STATES)]


def _kinds(diagnosis: ShortDiagnosis) -> list[str]:
    if diagnosis.is_stalled and diagnosis.verdict is Verdict.INCONCLUSIVE:
        return _flags(diagnosis)
    title = verdict_title(diagnosis.verdict, diagnosis.cause)
    return [diagnosis.verdict, title, diagnosis.cause or "", *_flags(diagnosis)]


def _flags(diagnosis: ShortDiagnosis) -> list[str]:
    return ["stalled"] * diagnosis.is_stalled + ["straggler"] * diagnosis.has_straggler


def _overview(found: Overview, repository: RunRepository) -> Part:
    notices = list(map(parts.notice, found.problems))
    notices += [html.P(parts.sentence(each), className="summary") for each in found.notes]
    if not found.runs:
        return [*notices, _first_run(repository) if found.is_complete else parts.note("Looking…")]
    wasteful = [run for run in found.runs if _lost_share(run[1]) >= thresholds.WORTH_FIXING]
    wasteful.sort(key=lambda run: (not run[1].is_live, -_lost_by_all(run[1])))
    if not wasteful:
        return notices
    said = f"{len(wasteful):,} of {counted(len(found.runs), 'run')} lost "
    said += f"{thresholds.WORTH_FIXING:.0%} of their time or more to waiting. The costliest:"
    tiles = [_tile(address, entry) for address, entry in wasteful[:WORST_SHOWN]]
    return [*notices, html.P(said, className="summary"), html.Div(tiles, className="tiles")]


def _first_run(repository: RunRepository) -> Part:
    where = f"{repository.home}{' or Prometheus' * repository.has_prometheus}"
    return parts.empty(
        "No runs yet",
        html.P("Put telemetry in front of your job, unchanged, and it will show here as it runs:"),
        html.Pre("telemetry run --run-id first -- torchrun --nproc-per-node 2 train.py"),
        html.P("Or record three small examples, one bound by each resource:"),
        html.Pre("telemetry demo"),
        parts.note(f"There is nothing in {where}."),
    )


def _tile(address: Address, entry: Entry) -> Part:
    assert entry.diagnosis
    diagnosis = entry.diagnosis
    tone = "stall" if diagnosis.is_stalled else OF_VERDICT[diagnosis.verdict].key
    lines = [
        html.B([address.label, parts.state_tag("running") if entry.is_live else None]),
        html.Span(f"{duration(_lost(entry))} lost", className="large"),
        html.Span([*_verdict(entry)[:-1], html.Small(f"{_lost_share(entry):.0%} of its time")]),
    ]
    return dcc.Link(lines, href=address.link, className=f"card tile by-{tone}")


def _verdict(entry: Entry) -> list[Part]:
    """Returns the name that the run's page leads with, its tags, and last a line of details."""
    assert entry.diagnosis
    found = entry.diagnosis
    newest = entry.members[0].diagnosis if entry.members else found
    leads_with_stall = newest is not None and newest.is_stalled
    flags = [flag for flag in _flags(found) if flag != "stalled" or not leads_with_stall]
    details = parts.verdict_details(found.verdict, found.cause, found.confidence, leads_with_stall)
    return [
        parts.verdict_name(found.verdict, found.cause, leads_with_stall),
        *(parts.tag(flag, "alarm") for flag in flags),
        html.Small(details or "open it to see why"),
    ]


def _count_verdicts(sweep: Entry) -> str:
    found = (each.diagnosis for each in sweep.members if each.diagnosis)
    counts = Counter(
        "stalled" if each.is_stalled else verdict_name(each.verdict, each.cause) for each in found
    )
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _row(address: Address, entry: Entry) -> list[Part]:
    summary, diagnosis = entry.summary, entry.diagnosis
    began = when(entry.started) + (f" · {duration(summary.seconds)}" if summary else "")
    judged: list[Part] = [html.Span("Diagnosing…", className="note"), None, UNKNOWN, UNKNOWN]
    if entry.problem:
        judged[0] = parts.two_lines(parts.tag("cannot be read", "alarm"), entry.problem)
    elif diagnosis:
        lost = parts.two_lines(duration(_lost(entry)), f"{_lost_share(entry):.0%}")
        lost = lost if _lost(entry) else "none"
        judged = [
            _verdict(entry),
            parts.share_bar(diagnosis.shares, diagnosis.cause),
            duration(diagnosis.step_seconds) if diagnosis.step_seconds else UNKNOWN,
            UNKNOWN if diagnosis.lost_seconds is None else lost,
        ]
    name: list[Part] = [dcc.Link(entry.run_id, href=address.link)]
    if entry.members:
        name.append(parts.tag(counted(len(entry.members), "experiment")))
        if diagnosis:
            judged[0] = [*_verdict(entry)[:-1], html.Small(_count_verdicts(entry))]
    return [
        parts.two_lines(name, began),
        *judged,
        f"{summary.nodes:,}" if summary else UNKNOWN,
        entry.owner or UNKNOWN,
        parts.state_tag(summary.state) if summary else UNKNOWN,
    ]
