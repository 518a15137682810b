"""flowgap run collision --plugin slow_path.py --policy slow_path"""

import flowgap


class SlowPath(flowgap.Policy):
    """Pauses a flow whose RTT has grown, so that it can change path, but not too often."""

    name = "slow_path"
    stretch = flowgap.Parameter(2.0, "The RTT that counts as slow, in base RTTs.", least=1)
    rest = flowgap.Parameter("500us", "The shortest time between two pauses of a flow.")
    cuts = flowgap.Counter("Pauses that the policy requested.")

    def measured(self, flow):
        if flow.rtt < self.stretch * flow.base_rtt or self.now < flow.state.get("next_pause", 0):
            return False
        flow.state["next_pause"] = self.now + self.rest
        self.cuts += 1
        return True
