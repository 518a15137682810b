"""What the figures share: a page's width, small type, and colours safe for the colour-blind."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

WIDTH = 7.0  # inches: both columns of a paper
WIDTHS = {"double": WIDTH, "single": 3.33}
# Okabe and Ito's palette, then Tol's. A line also has its own dashes and marker, for print in grey.
COLOURS = (
    *("#555555", "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#999933"),
    *("#332288", "#882255", "#44aa99", "#aa4499", "#117733", "#cc6677", "#000000", "#ddcc77"),
)
_DASHES = ("--", "-", ":", "-.", (0, (8, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<>P"
_LONGEST_LABEL = 48

_SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.formatter.limits": (-99, 99),  # no exponent above an axis
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # a name with $ in it is no formula
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "flowgap",
    "savefig.dpi": 200,
}
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def paper_style() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has fonts that matplotlib lacks
        yield


class PaperFigure(Figure):
    """Keeps the style wherever it is saved, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with paper_style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


def panels(
    count: int, across: int, height: float, width: float = WIDTH, **shared: Any
) -> tuple[Figure, list[Axes]]:
    rows, columns = math.ceil(count / across), min(count, across)
    figure = PaperFigure(figsize=(width, rows * height + 0.3), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def line_style(index: int) -> dict[str, Any]:
    turn = index // len(COLOURS)
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[(index + turn) % len(_DASHES)],
        "marker": _MARKERS[(index + turn) % len(_MARKERS)],
    }


def label(text: str, width: int = _LONGEST_LABEL) -> str:
    """A user's name, fit for a figure. SVG cannot hold control characters."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    short = printable if len(printable) <= _LONGEST_LABEL else f"…{printable[-_LONGEST_LABEL:]}"
    return textwrap.fill(short, width)


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Puts the legend above the panels, and makes the figure taller to fit it."""
    widths, room = [len(name) + 8 for name in handles], 16 * figure.get_figwidth()  # in letters
    rows = 1 if sum(widths) <= room else math.ceil(len(widths) / max(room // max(widths), 1))
    across = math.ceil(len(handles) / rows)
    figure.legend(handles.values(), list(handles), loc="outside upper center", ncols=across)
    figure.set_figheight(figure.get_figheight() + 0.17 * rows)


def scale_by_decades(axes: Axes, low: float, high: float) -> None:
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    subs = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else range(1, 10)
    axes.yaxis.set_major_locator(LogLocator(subs=subs))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.tick_params(which="minor", labelleft=False)


def settle(figure: Figure) -> None:
    """Freezes a figure's layout, because computing it again takes longer than drawing."""
    with matplotlib.rc_context(
        {"figure.constrained_layout.use": False, "figure.autolayout": False}
    ):
        figure.set_layout_engine(None)


def rendered(figure: Figure, image_format: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=image_format, metadata=_UNDATED.get(image_format))
    return image.getvalue()
