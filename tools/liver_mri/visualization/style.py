"""The Matplotlib style that all figures share."""

import io
import math
import threading
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's palette, which color-blind readers can distinguish.
METHOD_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
LINE_STYLES = ("-", "--", "-.", ":")
MARKERS = "osD^vP*X"
SCREEN_DPI = 130
PRINT_DPI = 300

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a case or class name is literal
    "pdf.fonttype": 42,
    "svg.hashsalt": "liver-mri",  # element ids are random by default
}
_DRAWING_LOCK = threading.RLock()


def apply_style[**P, R](draw: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that draws a figure. Matplotlib's settings are global, so one thread draws at a time.

    Settings that a notebook or a framework has changed do not apply.
    """

    @wraps(draw)
    def draw_with_style(*args: P.args, **kwargs: P.kwargs) -> R:
        with _DRAWING_LOCK, style.context(["default", STYLE]):
            return draw(*args, **kwargs)

    return draw_with_style


def get_method_color(method_index: int) -> str:
    """Return the color of a method in a comparison."""
    return METHOD_COLORS[method_index % len(METHOD_COLORS)]


def get_line_style(method_index: int) -> dict[str, Any]:
    """Return the `plot` arguments of a method's curves. The dashes distinguish them in grayscale."""
    return {"color": get_method_color(method_index), "linestyle": LINE_STYLES[method_index % len(LINE_STYLES)]}


def get_marker_style(method_index: int) -> dict[str, Any]:
    """Return the `plot` arguments of a method's unconnected points."""
    return {"color": get_method_color(method_index), "marker": MARKERS[method_index % len(MARKERS)], "linestyle": ""}


def add_method_legend(figure: Figure, method_names: Sequence[str]) -> None:
    """Add a legend of markers below the panels, if there is more than one method."""
    if len(method_names) > 1:
        handles = [Line2D([], [], **get_marker_style(index)) for index in range(len(method_names))]
        figure.legend(handles, method_names, loc="outside lower center", ncols=min(len(method_names), 3))


def create_panel_grid(panel_count: int, *, max_column_count: int, panel_inches: float) -> tuple[Figure, list[Axes]]:
    """Return a figure and its square panels, in row-major order."""
    column_count = max(min(panel_count, max_column_count), 1)
    row_count = max(math.ceil(panel_count / column_count), 1)
    figure = Figure((panel_inches * column_count, panel_inches * row_count))
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def save_figure(figure: Figure, path: Path, *, for_print: bool = False) -> None:
    """Write a PNG file. `for_print` raises its resolution, and writes a PDF file too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=PRINT_DPI if for_print else SCREEN_DPI, pil_kwargs={"compress_level": 1})
    if for_print:
        _save_pdf(figure, path.with_suffix(".pdf"))


def save_vector_figure(figure: Figure, pdf_path: Path) -> bytes:
    """Write a PDF file, and return the same figure as SVG. Both are the same in every run."""
    pdf_path.parent.mkdir(parents=True, exist_ok=True)
    stream = io.BytesIO()
    figure.savefig(stream, format="svg", metadata={"Date": None})
    _save_pdf(figure, pdf_path)
    return stream.getvalue()


def _save_pdf(figure: Figure, path: Path) -> None:
    figure.set_layout_engine("none")  # saving the first format computed the layout
    figure.savefig(path, metadata={"CreationDate": None})
