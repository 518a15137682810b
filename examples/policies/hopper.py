"""flowgap run collision --plugin hopper.py --policy hopper --balancer ecmp

Hopper (Nosrati and Ghaderi, arXiv 2506.08132) assumes NICs with selective repeat. This version
follows summaries of the paper, and the default of `move_at` has not been checked against its text.
It differs from the paper in these ways:
- It runs in the agent, and probes with the agent's pings. The paper probes on spare QPs.
- It uses the latest RTT sample, not an average, and judges a probe as soon as it returns.
- After a move, it holds the flow for the whole difference between the old and the new RTT. It then
  waits one more RTT before it probes again.
"""

import flowgap


class Hopper(flowgap.Policy):
    """Probes two source ports when the RTT rises, and moves to one that is clearly quicker."""

    asks_for_acks = shares_link = True
    probe_at = flowgap.Parameter(1.5, "The RTT above which to probe, in base RTTs.", least=1)
    move_at = flowgap.Parameter(2.5, "The RTT above which to move, in base RTTs.", least=1)
    margin = flowgap.Parameter(
        0.8, "The highest ratio of new to old RTT for a move.", least=0, most=1
    )
    moves = flowgap.Counter("Changes of source port.")

    def departs(self, flow: flowgap.Flow, packet: flowgap.Packet) -> None:
        if flow.rtt > self.probe_at * flow.base_rtt and self.now >= flow.state.get("probes_at", 0):
            flow.state.update(probes_at=self.now + flow.rtt, probing=True)
            flow.ping(self.random_source_port())
            flow.ping(self.random_source_port())

    def on_echo(self, flow: flowgap.Flow, source_port: int, rtt: int) -> None:
        # Both pings left together, so the first to return has the faster path.
        congested = flow.state.get("probing") and flow.rtt > self.move_at * flow.base_rtt
        if congested and rtt < self.margin * flow.rtt:
            self.note(
                f"Hopper moves the flow to source port {source_port}, "
                f"whose RTT is {rtt} ns instead of {flow.rtt} ns."
            )
            self.moves += 1
            flow.source_port = source_port
            # After this wait, packets on the faster path can no longer overtake the earlier ones.
            resumes_at = self.now + flow.rtt - rtt
            flow.state.update(resumes_at=resumes_at, probes_at=resumes_at + flow.rtt, probing=False)

    def next_departure(self, flow: flowgap.Flow, packet: flowgap.Packet) -> float:
        return flow.state.get("resumes_at", 0)
