"""Runs commands between the shared guests, and counts what each one changed."""

from dataclasses import asdict
from types import SimpleNamespace

from testbed.vm.benchmark import Benchmark
from testbed.vm.report import lab_figures
from testbed.vm.softroce import kernel_counters

CLIENT, SERVER = "h0", "h3"
SPINES = [f"spine{number}" for number in range(4)]
# A busy machine stalls a guest or a daemon for tens of milliseconds. That must not pass for a gap,
# nor make the kernel retransmit: with -u 22 it waits 17 s.
PATIENT = {"agent.timeout": "200ms", "switch.timeout": "200ms", "agent.max_delay": "3s"}
NO_TIMEOUTS = "-u 22"
# With the modules for DPDK, and for running this machine's programs in place.
NEWER_KERNEL = (
    "linux-image-6.12-amd64",
    ("virtio_pci", "9pnet_virtio", "9p", "vfio_iommu_type1", "vfio_pci"),
)


class Bench:
    def __init__(self, session):
        self.session, self.lab = session, session.lab
        self._configs = {
            node: self.lab.control(node).status(flows=0, cuts=0)["config"]
            for node in self.lab.record.daemons
        }

    def restore(self):
        for node, config in self._configs.items():
            keys = config.keys() & {"agent", "switch", "ports"}
            self.lab.control(node).change({key: config[key] for key in keys})

    def counts(self):
        """The lab's figures, and the sums of the two kernels' counters."""
        snapshot = self.lab.snapshot()
        figures = lab_figures(self.lab, snapshot)
        kernels = [asdict(kernel_counters(guest)) for guest in self.session.guests.values()]
        switches = [status["stats"] for status in snapshot["switches"].values()]
        return (
            {key: count for key, count in figures.items() if isinstance(count, int)}
            | {key: sum(kernel[key] for kernel in kernels) for key in kernels[0]}
            | {"switch_naks": sum(stats["naks"] for stats in switches)}
            | {path["via"]: path["bytes"] for path in figures["paths"]}
        )

    def since(self, before):
        return SimpleNamespace(**{key: count - before[key] for key, count in self.counts().items()})

    def run(self, command, ipv6=False):
        """The counts of a command that must succeed, with its client's `output`."""
        before = self.counts()
        benchmark = Benchmark.from_words(command.split(), ipv6)
        done = self.session.exchange(benchmark, CLIENT, SERVER, seconds=120)
        assert (done.client.status, done.server.status) == (0, 0), done
        counted = self.since(before)
        counted.output = done.client.output
        return counted

    def carried(self):
        """The bytes of data that the client's leaf has sent to each spine."""
        ports = self.lab.switch("leaf0").status()["ports"]
        return {spine: ports[self._uplink(spine)]["data_bytes"] for spine in SPINES}

    def set_link(self, spine, **link):
        """From the client's leaf to a spine."""
        self.lab.switch("leaf0").change({f"ports.{self._uplink(spine)}.link": link})

    def _uplink(self, spine):
        return self.lab.record.switches["leaf0"].index(spine)
