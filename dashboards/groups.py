"""In the list of runs, a sweep is one entry that holds its experiments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dashboards.addresses import Address
from dashboards.briefs import Brief, Entry
from telemetry.sweeps.members import sweep_name, together
from telemetry.sweeps.verdicts import Judged, combined

Runs = list[tuple[Address, Entry]]


def grouped(runs: Runs) -> Runs:
    """Joins the runs that were wrapped one by one as `NAME/1`, `NAME/2` and so on."""
    groups: dict[tuple[str, str | None], Runs] = defaultdict(list)
    for address, entry in runs:
        groups["" if entry.members else sweep_name(entry.run_id), entry.owner].append(
            (address, entry)
        )
    taken, found = {entry.run_id for _, entry in runs}, []
    for (name, owner), members in groups.items():
        if not name or len(members) < 2:
            found += members
            continue
        entries = [entry for _, entry in members]
        listed = [entry.summary for entry in entries if entry.summary]
        started, summary = (
            min(e.started for e in entries),
            together(name, listed) if listed else None,
        )
        whole = summed(Entry(name, owner, started, entries[0].kind, "", summary), entries)
        shared = next((address.owner for address, _ in members if address.owner), None)
        found.append((Address(name + "/" * (name in taken), shared), whole))
    return found


def ungrouped(runs: Runs) -> Runs:
    return [
        (replace(address, run_id=each.run_id), each)
        for address, entry in runs
        for each in entry.members or (entry,)
    ]


def summed(entry: Entry, members: Sequence[Entry]) -> Entry:
    """With the verdict that the sweep's own page gives."""
    entry = replace(entry, members=tuple(sorted(members, key=lambda each: -each.started)))
    briefs = [each.brief for each in members if each.brief]
    if not briefs:
        return replace(entry, problem=members[0].problem)
    whole = combined(
        [Judged(b.verdict, b.cause, b.confidence, b.shares, b.seconds) for b in briefs]
    )
    timed = [(each.seconds, each.step_seconds) for each in briefs if each.step_seconds]
    lost = [each.lost_seconds for each in briefs if each.lost_seconds is not None]
    brief = Brief(
        *whole,
        step_seconds=sum(s for s, _ in timed) / sum(s / step for s, step in timed)
        if timed
        else None,
        lost_seconds=sum(lost) if lost else None,
        ranks=max(each.ranks for each in briefs),
        is_stalled=any(each.is_stalled for each in briefs),
        has_straggler=any(each.has_straggler for each in briefs),
    )
    return replace(entry, brief=brief)
