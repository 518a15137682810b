"""The capture driver: feeds a capture's packets to agents, on the capture's own clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from hostagent.binding import Agent, Cut
from native.binding.capture import Capture
from native.binding.extension import address_bytes, ffi, fields, lib, owned
from native.binding.packet import Pool
from testbed.capture.survey import Survey

_OUTPUT_BYTES = 2**20


@dataclass(frozen=True)
class ShaperResult:
    """As fg_shaper_totals in the header, with the cuts in the order of their times."""

    flowlets: int
    backward: int
    furthest_back: int
    unheld: int
    cuts: list[Cut]


class Shaper:
    """Puts each agent in front of the host with that address. `output` gets pcap records."""

    def __init__(
        self,
        pool: Pool,
        agents: Mapping[str, Agent],
        survey: Survey,
        output: BinaryIO | None = None,
        keep_link: bool = True,
        list_cuts: bool = True,
    ) -> None:
        self._agents, self._output, self._list_cuts = list(agents.values()), output, list_cuts
        self._pool, self._survey, self._tap = pool, survey, ffi.NULL  # C borrows these
        if output:
            self._buffer = ffi.new("uint8_t[]", _OUTPUT_BYTES)
            self._tap = ffi.new("fg_tap *", {"buffer": self._buffer, "size": _OUTPUT_BYTES})
        nodes = [agent.c for agent in self._agents]
        hosts = [{"bytes": address_bytes(address)} for address in agents]
        self.c = owned(
            lib.fg_shaper_new(
                pool.c, nodes, hosts, len(nodes), self._tap, keep_link, survey.timeout, survey.c
            ),
            lib.fg_shaper_free,
        )
        self._cuts: list[Cut] = []
        # There may be thousands of agents, so `collect` visits only those that need it.
        self._cutters = ffi.new("uint32_t[]", len(agents))
        self._with_plugins = [at for at in self._agents if at.algorithm and at.algorithm.sha256]

    def collect(self) -> None:
        """Takes what has been made since the last call."""
        for agent in self._with_plugins:
            agent.check()
        if self._list_cuts:
            for index in self._cutters[0 : lib.fg_shaper_take_cutters(self.c, self._cutters)]:
                self._cuts += self._agents[index].take_cuts()
        if self._output:
            self._output.write(ffi.buffer(self._buffer, self._tap.used))
            self._tap.used = 0

    def result(self) -> ShaperResult:
        """Raises if a policy has failed."""
        for agent in self._agents:
            agent.check()
        cuts = sorted(self._cuts, key=lambda cut: cut.time)
        return ShaperResult(**fields(lib.fg_shaper_get_totals(self.c)), cuts=cuts)


def drive(capture: Capture, shapers: Sequence[Shaper]) -> None:
    """Feeds the capture to all the shapers, in one pass."""
    reader, pointers = capture.read(), ffi.new("fg_shaper *[]", [at.c for at in shapers])

    def run(ended: bool) -> None:
        unfinished = True
        while unfinished:
            unfinished = lib.fg_shaper_run(pointers, len(pointers), reader.c, ended)
            for shaper in shapers:
                shaper.collect()

    for _ in reader.chunks():
        run(ended=False)
    run(ended=True)
