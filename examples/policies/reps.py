"""flowgap run collision --plugin reps.py --policy reps --set agent.resequence=true

REPS (Bonato et al., arXiv 2407.21625), with the constants of the Ultra Ethernet simulator. REPS was
not designed for RoCE, so this version differs from the paper in these ways:
- The receiver's agent puts packets back in order. The paper's receiver accepts any order.
- RoCE's ACKs are cumulative and do not echo the source port, so the policy remembers the port of
  each PSN. An ACK waits for the slowest earlier packet, whereas the paper's ACKs return sooner
  from a faster path.
- Under DCQCN no ACK echoes a mark, so a CNP counts as a mark on the next ACK.
- It is meant for WRITEs and SENDs. Other packets get no ACKs, so each gets a random port.
- After a timeout, REPS freezes: it tries no new ports for a while. When the freeze ends, this
  version resumes at once, without the paper's 16 exploring packets.
"""

from collections import deque

import flowgap


class Reps(flowgap.Policy):
    """Gives each packet a source port that recently saw no ECN mark, or else a random one."""

    ring = flowgap.Parameter(8, "How many good ports a flow remembers.", least=1, most=10**6)
    freeze = flowgap.Parameter("10ms", "How long after a timeout no new port is tried.")
    explored = flowgap.Counter("Packets that were given a random port.")

    def port_of(self, flow: flowgap.Flow, packet: flowgap.Packet) -> int:
        if not (state := flow.state):
            state.update(sent={}, unused=deque(maxlen=self.ring), good=deque(maxlen=self.ring))
        if state["unused"]:
            port = state["unused"].popleft()
        elif flow.timed_out_at and self.now < flow.timed_out_at + self.freeze and state["good"]:
            state["good"].rotate()
            port = state["good"][0]
        else:
            port = self.random_source_port()
            self.explored += 1
        flow.request_ack()
        # The modulus bounds the dictionary's size, and is larger than the packets in flight.
        state["sent"][packet.psn % 2**14] = port
        return port

    def on_cnp(self, flow: flowgap.Flow) -> None:
        flow.state["marked"] = True

    def on_ack(self, flow: flowgap.Flow, ack: flowgap.Answer) -> None:
        port = flow.state["sent"].pop(ack.psn % 2**14, None)
        if flow.state.pop("marked", ack.marked):
            self.note(f"REPS drops source port {port}, because PSN {ack.psn} was marked.")
        elif port:
            flow.state["unused"].append(port)
            flow.state["good"].append(port)
