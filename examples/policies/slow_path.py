"""flowgap run collision --plugin slow_path.py --policy slow_path"""

import flowgap


class SlowPath(flowgap.Policy):
    """Cuts a flow whose round trip has grown, but not too often."""

    name = "slow_path"
    stretch = flowgap.Parameter(2.0, "The RTT that counts as slow, in base RTTs.", least=1)
    rest = flowgap.Parameter("500us", "The least time between a flow's cuts.")
    cuts = flowgap.Counter("Pauses asked for.")

    def measured(self, flow):
        if flow.rtt < self.stretch * flow.base_rtt or self.now < flow.state.get("rests_until", 0):
            return False
        flow.state["rests_until"] = self.now + self.rest
        self.cuts += 1
        return True
