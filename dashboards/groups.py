"""Groups a sweep's experiments into one entry of the list of runs, and ungroups them again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dashboards.addresses import Address
from dashboards.entries import Entry, ShortDiagnosis
from telemetry.sweeps.members import sweep_name, together
from telemetry.sweeps.verdicts import Judged, combined

Runs = list[tuple[Address, Entry]]


def group_sweeps(runs: Runs) -> Runs:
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
        whole = sweep_entry(Entry(name, owner, started, entries[0].kind, "", summary), entries)
        shared = next((address.owner for address, _ in members if address.owner), None)
        found.append((Address(name + "/" * (name in taken), shared), whole))
    return found


def ungroup_sweeps(runs: Runs) -> Runs:
    """Replaces each sweep by its experiments."""
    return [
        (replace(address, run_id=each.run_id), each)
        for address, entry in runs
        for each in entry.members or (entry,)
    ]


def sweep_entry(entry: Entry, members: Sequence[Entry]) -> Entry:
    """Returns a sweep's entry, with its members and the same verdict as the sweep's own page."""
    entry = replace(entry, members=tuple(sorted(members, key=lambda each: -each.started)))
    diagnoses = [each.diagnosis for each in members if each.diagnosis]
    if not diagnoses:
        return replace(entry, problem=members[0].problem)
    whole = combined(
        [Judged(b.verdict, b.cause, b.confidence, b.shares, b.seconds) for b in diagnoses]
    )
    timed = [(each.seconds, each.step_seconds) for each in diagnoses if each.step_seconds]
    lost = [each.lost_seconds for each in diagnoses if each.lost_seconds is not None]
    diagnosis = ShortDiagnosis(
        *whole,
        step_seconds=sum(s for s, _ in timed) / sum(s / step for s, step in timed)
        if timed
        else None,
        lost_seconds=sum(lost) if lost else None,
        ranks=max(each.ranks for each in diagnoses),
        is_stalled=any(each.is_stalled for each in diagnoses),
        has_straggler=any(each.has_straggler for each in diagnoses),
    )
    return replace(entry, diagnosis=diagnosis)
