"""The table and JSON of today's perftest, to the character, because people's scripts parse them."""

from typing import Any

from native.base.errors import BadInput, RunFailed, blaming, known_name
from native.base.units import readable
from testbed.perf.figures import Figures
from testbed.perf.request import Request

_RULE = "-" * 87
_OPERATIONS = {"write": "RDMA_Write", "send": "Send", "read": "RDMA_Read"}

# Each table's heading, and the format of a row of its figures.
_BANDWIDTH = (
    " #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]",
    " {:<7}    {:<10}       {:<7.2f}            {:<7.2f}\t\t     {:<7.6f}",
)
_SLOW_ROW = (
    " {:<7}    {}           {:<7.6f}            {:<7.6f}            {:<7.6f}"  # under 0.1 Gb/s
)
_LATENCY = (
    " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]"
    "    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] ",
    " {:<7} {}          {:<7.2f}        {:<7.2f}      {:<7.2f}  \t       {:<7.2f}     "
    "\t{:<7.2f}\t\t{:<7.2f} \t\t{:<7.2f}",
)
_TIMED_LATENCY = (
    " #bytes        #iterations       t_avg[usec]    tps average",
    " {:<7}       {}            {:<7.2f}        {:<7.2f}",
)
# For each name of --output: its figure, and the key that perftest's JSON then gives it.
_FIGURES = {
    "bandwidth": ("BW_average", "bw_avg"),
    "message_rate": ("MsgRate", "msgRate_avg"),
    "latency": ("t_avg", "avg_lat"),
}


def known_figure(word: str, request: Request) -> str:
    with blaming("--output"):
        name = known_name(word, _FIGURES)
    if (name == "latency") != request.is_latency:
        raise BadInput(f"--output {name}: {request.test} does not measure that; choose another")
    return name


class Report:
    """Prints each row as it comes, or `only` one figure of it, unless it is `quiet`."""

    def __init__(self, gbits: bool, quiet: bool, only: str | None = None) -> None:
        self._gbits, self._only = gbits, only
        self._unit = "Gb/sec" if gbits else "MiB/sec"
        self._bytes_per_unit = 10**9 // 8 if gbits else 2**20
        self._quiet = quiet
        self._row_format = ""
        self._info: dict[str, Any] = {}
        self._rows: list[Figures] = []

    def begin(self, request: Request, device: str, mtu: int) -> None:
        words = [
            _OPERATIONS[request.test.partition("_")[0]],
            *["Bidirectional"] * request.bidirectional,
            "Latency" if request.is_latency else "BW",
            "Test",
        ]
        depth = 1 if request.is_latency else request.tx_depth
        reading = request.test.startswith("read")
        self._info = {
            "test": "_".join(words),
            "Dual_port": "OFF",
            "Device": device,
            "Number_of_qps": request.qp,
            "Transport_type": "IB",
            "Connection_type": "RC",
            "Using_SRQ": "OFF",
            "TX_depth": depth,
            "Mtu": mtu,
            "Link_type": "Ethernet",
            **({"Outstand_reads": request.reads} if reading else {"Max_inline_data": 0}),
            "rdma_cm_QPs": "OFF",
            "Data_ex_method": "Ethernet",
            "BW_unit": self._unit,
        }
        latency = _TIMED_LATENCY if request.duration else _LATENCY
        heading, self._row_format = latency if request.is_latency else _BANDWIDTH
        self._print(
            _RULE,
            " " * 20 + " ".join(words),
            f" Dual-port       : OFF\t\tDevice         : {device}",
            f" Number of qps   : {request.qp}\t\tTransport type : IB",
            " Connection type : RC\t\tUsing SRQ      : OFF",
            f" TX depth        : {depth}",
            f" Mtu             : {mtu}[B]",
            " Link type       : Ethernet",
            f" Outstand reads  : {request.reads}" if reading else " Max inline data : 0[B]",
            " rdma_cm QPs\t : OFF",
            " Data ex. method : Ethernet",
            _RULE,
            heading.format(unit=self._unit),
        )

    def add(self, figures: Figures) -> None:
        row = {
            name: value / self._bytes_per_unit if name.startswith("BW_") else value
            for name, value in figures.items()
        }
        self._rows.append({name: round(value, 6) for name, value in row.items()})
        slow = self._gbits and row.get("BW_average", 1) < 0.1
        self._print((_SLOW_ROW if slow else self._row_format).format(*row.values()))
        if self._only:
            figure, key = _FIGURES[self._only]
            self._rows[-1][key] = self._rows[-1][figure]
            if not self._quiet:
                print(f"{row[figure]:f}", flush=True)

    def check_limits(self, least: Figures) -> None:
        """Fails if a figure is under its limit. As in perftest, only one size need reach it."""
        for figure, limit in least.items():
            if (best := max(row.get(figure, limit) for row in self._rows)) < limit:
                unit = self._unit if figure.startswith("BW_") else "Mpps"
                raise RunFailed(
                    f"{figure} is {readable(best, 6)} {unit}, "
                    f"under the limit of {readable(limit, 6)} {unit}"
                )

    def end(self) -> dict[str, Any]:
        """The JSON document. perftest has room for one size, so `results` is the last of `rows`."""
        if not self._rows:
            raise RunFailed("the test was stopped before its first row; shorten -D")
        self._print(_RULE)
        return {"test_info": self._info, "results": self._rows[-1], "rows": self._rows}

    def _print(self, *lines: str) -> None:
        if not self._quiet and not self._only:
            print(*lines, sep="\n", flush=True)
