"""Each resource's one name, colour and pattern, and the words for a verdict."""

from typing import NamedTuple

from telemetry.models.diagnosis import Verdict


class Resource(NamedTuple):
    key: str  # Its field in `Shares`, and its class in the style sheet.
    name: str
    colour: str
    pattern: str


# From Okabe and Ito's palette for colour-blind readers. The style sheet repeats them.
COMPUTE = Resource("compute", "Compute", "#2b8ad0", "")
NETWORK = Resource("network", "Network", "#e69f00", "/")
IO = Resource("io", "I/O", "#009e73", ".")
UNEXPLAINED = Resource("unexplained", "Unexplained", "#949ba6", "x")
RESOURCES = (COMPUTE, NETWORK, IO, UNEXPLAINED)
STRAGGLER_COLOUR = "#c2458f"
NEUTRAL_COLOUR = "#7d8695"

TITLES = {
    Verdict.COMPUTE: "Compute-bound",
    Verdict.NETWORK: "Network-bound",
    Verdict.IO: "I/O-bound",
    Verdict.INCONCLUSIVE: "Inconclusive",
}
OF_VERDICT = dict(zip(Verdict, RESOURCES, strict=True))
