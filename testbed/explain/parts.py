"""The causes among which a flow's time is split."""

from dataclasses import dataclass

# Each cause's name in arrays and in JSON, and for people.
CAUSES = {
    "sending": "Sending",
    "rate_limit": "The NIC's rate limit",
    "agent": "Held by the agent",
    "queue": "Queues",
    "pfc": "PFC pauses",
    "resequencing": "Resequencing",
    "recovery": "Loss recovery",
    "application": "The application",
}


@dataclass(frozen=True)
class Part:
    cause: str
    where: str  # a link, a node, or what the flow was doing


ON_THE_LINK = Part("sending", "putting packets on the link")
IN_FLIGHT = Part("sending", "in flight")
UNANSWERED = Part("sending", "awaiting ACKs as the run ended")
PACING = Part("rate_limit", "pacing")
WINDOW = Part("rate_limit", "window")
RESENDING = Part("recovery", "sending again")
NOTICING = Part("recovery", "awaiting a NAK or a timeout")
NOT_POSTED = Part("application", "no message posted")


class Parts:
    """Numbers the parts as they are met, so that arrays can hold them."""

    def __init__(self) -> None:
        self._numbers: dict[Part, int] = {}

    def number(self, part: Part) -> int:
        return self._numbers.setdefault(part, len(self._numbers))

    @property
    def listed(self) -> list[Part]:
        return list(self._numbers)
