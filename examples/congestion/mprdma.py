"""flowgap run incast --plugin mprdma.py --cc mprdma

The window of MP-RDMA (Lu et al., NSDI 2018), which reacts to every ACK. Its two rules have not
been checked against the paper's text, and it differs from the paper in these ways:
- It has only the window. The paper also sends each packet on the path that an ACK has come from,
  and stops using slow paths. Here a policy, such as reps.py, chooses the paths.
- The initial window, and what a timeout does to it, are our own choices.
"""

import flowgap


class MPRDMA(flowgap.CongestionControl):
    """A window that grows by a packet each round trip, and shrinks with each marked packet."""

    acks_each = True
    decrease = flowgap.Parameter(0.5, "The window's loss for each mark, in packets.", least=0)
    marks = flowgap.Counter("ACKs that echoed an ECN mark.")

    def on_start(self, qp: flowgap.QP) -> None:
        self.resize(qp, self.line_rate / 8e9 * self.round_trip)

    def on_ack(self, qp: flowgap.QP, ack: flowgap.Ack) -> None:
        window = qp.state["window"]
        self.marks += ack.marked
        self.resize(qp, window + ack.bytes * (-self.decrease if ack.marked else self.mtu / window))
        if ack.ends_round and ack.marked:
            self.note(f"ECN marks have brought the window to {qp.window} bytes.")

    def on_timeout(self, qp: flowgap.QP) -> None:
        self.note("MPRDMA halves the window after a timeout.")
        self.resize(qp, qp.state["window"] / 2)

    def resize(self, qp: flowgap.QP, window: float) -> None:
        # `qp.window` is rounded, so the fractions of a byte that ACKs add are kept in `state`.
        qp.window = qp.state["window"] = max(window, self.mtu)
