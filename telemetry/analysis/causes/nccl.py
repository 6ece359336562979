"""Which network NCCL uses between nodes, and what to do if that is TCP sockets and not RDMA."""

from dataclasses import replace

from telemetry.analysis import thresholds
from telemetry.analysis.findings import Advice, Attribution
from telemetry.models.diagnosis import Measurement
from telemetry.models.given import SOCKETS, Given, NcclHost
from telemetry.models.run import Run
from telemetry.text.units import bit_rate, listed, size

KIND = "nccl-sockets"
REASONS = {
    "sockets-chosen": "NCCL_NET=Socket is set",
    "ib-disabled": "NCCL_IB_DISABLE is set",
    "plugin-failed": "its Libfabric plugin failed to start",
    "no-libibverbs": "it could not load libibverbs",
    "no-matching-device": "it found no InfiniBand or RoCE device that NCCL_IB_HCA allows",
    "no-device": "it found no InfiniBand or RoCE device",
}
IF_THERE_IS_RDMA = "If the nodes have InfiniBand or RoCE cards"
FIXES = {
    "sockets-chosen": f"{IF_THERE_IS_RDMA}, or EFA, unset NCCL_NET.",
    "ib-disabled": f"{IF_THERE_IS_RDMA}, unset NCCL_IB_DISABLE.",
    "plugin-failed": (
        "See with `fi_info` whether the job can reach the nodes' EFA or Slingshot devices. A "
        "container needs them passed in. Instances without such a device can only use sockets."
    ),
    "no-libibverbs": (
        f"{IF_THERE_IS_RDMA}, install rdma-core (libibverbs1 and ibverbs-providers) where the job "
        "runs, which may be its container's image."
    ),
    "no-matching-device": "Unset NCCL_IB_HCA, or set it to devices that `ibv_devinfo` lists.",
}
HIDDEN_DEVICES = (
    "run `ibv_devinfo` where the job runs. A container needs /dev/infiniband and rdma-core's "
    "providers."
)


def describe_network(given: Given) -> str:
    """Says which network NCCL chose, for a job whose log has its INFO lines."""
    hosts = [host for host in given.nccl_hosts if host.network != SOCKETS]
    if given.socket_hosts or not hosts:
        return describe_sockets(given) or "NCCL is not seen to send anything between nodes."
    networks = list(dict.fromkeys(host.network for host in hosts))
    names = sorted(host.name for host in hosts if host.name)
    return f"NCCL uses {listed(networks)}{f' on {listed(names, 4)}' * bool(names)}, not sockets."


def describe_sockets(given: Given) -> str:
    """Says on which nodes NCCL uses sockets, and why. Empty if it does so on none."""
    if not (hosts := given.socket_hosts):
        return ""
    names = sorted(host.name for host in hosts if host.name)
    interfaces = list(dict.fromkeys(each for host in hosts for each in host.interfaces))
    reasons = list(dict.fromkeys(REASONS[host.reason] for host in hosts if host.reason in REASONS))
    if all(host.reason == "no-device" and host.lacks_plugin for host in hosts):
        reasons[0] += ", and no network plugin"
    is_chosen = all(host.reason in ("sockets-chosen", "ib-disabled", None) for host in hosts)
    sentence = f"NCCL {'uses' if is_chosen else 'fell back to'} TCP sockets"
    sentence += f" over {listed(interfaces, 4)}" * bool(interfaces)
    sentence += f" on {listed(names, 4)}" * bool(names)
    sentence += f": {'; '.join(reasons)}." if reasons else ", and not RDMA."
    if others := [host for host in given.nccl_hosts if host not in hosts]:
        sentence += f" It uses {others[0].network} on {listed([host.name for host in others], 4)}."
    return sentence


def advise_on_sockets(given: Given) -> str:
    """Returns the fix for the first node that uses sockets. Empty if none does."""
    return _fix(hosts[0], given) if (hosts := given.socket_hosts) else ""


def _fix(host: NcclHost, given: Given) -> str:
    if host.reason in FIXES:
        return FIXES[host.reason]
    if name := next((each for each in host.interfaces if each.startswith("ib")), None):
        return f"{name} is InfiniBand, yet NCCL cannot use its RDMA: {HIDDEN_DEVICES}"
    if name := next((each for each in host.interfaces if each.startswith("hsn")), None):
        return f"{name} is Slingshot, which NCCL uses in full only with the aws-ofi-nccl plugin."
    if len(given.socket_hosts) < len(given.nccl_hosts):
        return f"See why {host.name} differs from the other nodes: {HIDDEN_DEVICES}"
    return (
        f"{IF_THERE_IS_RDMA}, {HIDDEN_DEVICES} EFA needs the aws-ofi-nccl plugin. On plain "
        "Ethernet, see that NCCL_SOCKET_IFNAME names the fastest interface."
    )


def with_nccl(attribution: Attribution, run: Run) -> Attribution:
    """Adds a fall back to sockets. With no steps to judge, it tells the rest of NCCL's output."""
    given, context = run.given, list(attribution.context)
    if run.windows.empty and given.nccl_hosts and not given.socket_hosts:
        context.append(describe_network(given))
    if run.windows.empty and given.is_link_measured and (rate := given.link_bytes_per_second):
        context.append(f"nccl-tests measured {bit_rate(rate)} ({size(rate)}/s) for a node's link.")
    return _with_sockets(replace(attribution, context=context), given)


def _with_sockets(attribution: Attribution, given: Given) -> Attribution:
    """Adds that NCCL uses sockets, with advice unless the network is seen to cost little."""
    if not (sentence := describe_sockets(given)):
        return attribution
    shares, advice = attribution.shares, list(attribution.advice)
    if shares.network + shares.unexplained < thresholds.WORTH_FIXING:
        sentence += " That costs this job little."
    else:
        # Its gain is unknown, and would rank it after changes that are much harder to make.
        advice.append(Advice(advise_on_sockets(given), is_urgent=True))
    measurements = (*attribution.measurements, Measurement(KIND, sentence, None))
    return replace(
        attribution,
        measurements=measurements,
        context=[*attribution.context, sentence],
        advice=advice,
    )
