"""A sweep's report: one HTML file that needs nothing else."""

import base64
import datetime
import io
import math
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from densefeed.reports.results import Results, Run
from densefeed.storage.writing import write_bytes

# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 490, 10, 240
_MOST_CHARTS = 6


@dataclass(frozen=True)
class _Chart:
    """Learning curves in the SVG's own coordinates. A tick is its place and its text."""

    title: str
    lines: list[tuple[str, str, list[tuple[float, float]]]]  # colour, label, points
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def write_page(results: Results, path: Path) -> None:
    colors = {id(run): _color(n) for n, group in enumerate(results.groups) for run in group.runs}
    logged = [name for run in results.runs for name in run.summary.get("curves", {})]
    names = list(dict.fromkeys([*(n for n in results.metric_names if n in logged), *logged]))
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    header, rows = results.table()
    page = environment.get_template("report.html.jinja").render(
        results=results,
        header=header,
        rows=[(_color(number), row) for number, row in enumerate(rows)],
        charts=[c for name in names[:_MOST_CHARTS] if (c := _chart(name, results, colors))],
        previews=[(run, _preview(run)) for run in results.runs],
        date=datetime.date.today(),
        versions={name: _version(name) for name in ("densefeed", "torch", "pytorch-lightning")},
    )
    write_bytes(path, page.encode(errors="replace"))


def _color(number: int) -> str:
    return _COLORS[number % len(_COLORS)]


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "from source")


def _preview(run: Run) -> str | None:
    if not (path := run.folder / "preview.png").exists():
        return None
    buffer = io.BytesIO()
    with Image.open(path) as image:
        image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()


def _chart(name: str, results: Results, colors: dict[int, str]) -> _Chart | None:
    curves = [
        (run, np.array(points))
        for run in results.runs
        if (points := [p for p in run.summary.get("curves", {}).get(name, []) if p[1] is not None])
    ]
    if not curves:
        return None
    everything = np.concatenate([points for _, points in curves])
    xs, ys = (
        _ticks(0, everything[:, 0].max()),
        _ticks(everything[:, 1].min(), everything[:, 1].max()),
    )

    def place(x: float, y: float) -> tuple[float, float]:
        across = np.interp(x, (xs[0], xs[-1]), (_LEFT, _RIGHT))
        return round(float(across), 1), round(
            float(np.interp(y, (ys[0], ys[-1]), (_BOTTOM, _TOP))), 1
        )

    return _Chart(
        name,
        [
            (colors[id(run)], results.describe(run), [place(*p) for p in points])
            for run, points in curves
        ],
        [(place(x, 0)[0], f"{x:g}") for x in xs],
        [(place(0, y)[1], f"{y:.4g}") for y in ys],
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round values that span the range."""
    span = (high - low) or abs(high) or 1
    power = 10 ** math.floor(math.log10(span / 6))
    step = next(power * size for size in (1, 2, 5, 10, 20) if span / (power * size) <= 6)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
