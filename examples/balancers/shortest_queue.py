"""flowgap run asymmetric --plugin shortest_queue.py --balancer shortest_queue"""

import flowgap


class ShortestQueue(flowgap.Balancer):
    """Chooses for each flowlet one of the next hops with the shortest queue."""

    name = "shortest_queue"
    slack = flowgap.Parameter("4KiB", "Queues within this of the shortest count as equal.")

    def choose(self, packet, ports):
        enough = min(port.queued_bytes for port in ports) + self.slack
        return self.random.choice([port for port in ports if port.queued_bytes <= enough])
