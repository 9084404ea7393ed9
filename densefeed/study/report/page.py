"""Writes a study's report: a self-contained HTML page, the tables, and a terminal summary."""

import base64
import datetime
import io
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from PIL import Image

from densefeed.storage.writing import write_bytes
from densefeed.study.report import charts, notes, tables
from densefeed.study.report.comparison import BASELINE, BETTER, WORSE, Comparison
from densefeed.study.report.results import Results
from densefeed.study.report.runs import EXAMPLES, Run
from densefeed.study.report.variants import Variant
from densefeed.terminal import say, show_table

# Black is the baseline. The rest suit colour-blind readers (Okabe and Ito, and Tol).
_COLORS = (
    *("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7"),
    *("#e69f00", "#56b4e9", "#882255", "#999933"),
)
_MOST_CHARTS, _MOST_IN_FULL = 4, 20
_CLASS_METRIC = re.compile(r"(?:.*/)?iou/(.+)")
_PREVIEW_SIZE = (1100, 1100)


@dataclass(frozen=True)
class _Cell:
    """One difference in a grid. `tint` runs from -1 for the worst to 1 for the best."""

    text: str
    interval: str
    tint: float
    misses_zero: bool


@dataclass(frozen=True)
class _GridRow:
    name: str
    better: str | None
    baseline: str
    cells: list[_Cell]


def _write_page(results: Results, path: Path) -> None:
    ordered = _ordered(results)
    clear = [row.variant for row in results.answer if row.verdict in (BETTER, WORSE)]
    notable = list(dict.fromkeys([results.baseline, *clear, *ordered]))[: len(_COLORS)]
    colors = dict(zip(sorted(notable, key=ordered.index), _COLORS, strict=False))
    colored_first = list(dict.fromkeys([*colors, *ordered]))
    detailed = list(colors) if results.answer and len(ordered) > _MOST_IN_FULL else ordered
    answer = {row.variant: row for row in results.answer}
    others = sorted(detailed[1:], key=lambda variant: variant not in clear)
    classes = [name for name in results.metrics if _CLASS_METRIC.fullmatch(name)]
    rest = [name for name in results.metrics if name not in (results.metric, *classes)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(
        results=results,
        date=datetime.date.today(),
        colors=colors,
        most_in_full=_MOST_IN_FULL,
        answer=[answer[variant] for variant in ordered if variant in answer],
        judged=[row for row in results.answer if row.verdict != BASELINE],
        axis=charts.difference_axis(results.answer),
        change=lambda row: tables.change(row, tables.decimals(results.answer)),
        overview=tables.overview(results),
        method=notes.method(results),
        cautions=[*results.problems, *notes.cautions(results)],
        charts=_charts(results, colored_first[::-1], classes),
        others=others,
        class_grid=_grid(results, classes, others, of_classes=True),
        metric_grid=_grid(results, rest, others, of_classes=False),
        galleries=_galleries(results, colored_first),
        previews=[(v, _preview(v) if v in detailed else None) for v in ordered if v.runs],
        **_provenance(results),
    )
    write_bytes(path, page.encode(errors="replace"))


def _ordered(results: Results) -> list[Variant]:
    """The baseline first. Where there are more variants than colours, the best come next."""
    many = len(results.variants) > len(_COLORS)
    best = [row.variant for row in results.ranked()] if many else []
    return list(dict.fromkeys([results.baseline, *best, *results.variants]))


def _charts(results: Results, variants: list[Variant], skipped: list[str]) -> list[charts.Chart]:
    logged = dict.fromkeys(name for run in results.runs for name in run.summary.get("curves", {}))
    minor = {*skipped, *(name for name in logged if "/source/" in name)}  # too many to plot
    names = sorted(
        (name for name in logged if name == results.metric or name not in minor),
        key=lambda name: (name not in results.headline_metrics, "loss" not in name),
    )
    return [c for name in names[:_MOST_CHARTS] if (c := charts.learning_curves(name, variants))]


def _grid(
    results: Results, metrics: list[str], variants: list[Variant], of_classes: bool
) -> list[_GridRow]:
    """A row for each metric. Classes share one scale, and those that changed most come first."""
    rows = {name: {row.variant: row for row in results.comparisons[name]} for name in metrics}
    largest = {
        name: max((abs(rows[name][variant].difference or 0) for variant in variants), default=0)
        for name in metrics
    }
    shared = tables.decimals([row for name in metrics for row in results.comparisons[name]])
    grid = []
    if of_classes:
        metrics = sorted(metrics, key=lambda name: -largest[name])
    for name in metrics:
        places = shared if of_classes else tables.decimals(results.comparisons[name])
        scale = (max(largest.values()) if of_classes else largest[name]) or 1
        better, mean = results.better(name), rows[name][results.baseline].mean
        sign = {"higher": 1, "lower": -1, None: 0}[better]
        grid.append(
            _GridRow(
                name.removeprefix("val/iou/").removeprefix("val/source/iou/"),
                better,
                "" if mean is None else f"{mean:.{places}f}",
                [_cell(rows[name][v], places, sign / scale, of_classes) for v in variants],
            )
        )
    return grid


def _cell(row: Comparison, places: int, scale: float, always_tinted: bool) -> _Cell:
    misses_zero = row.low is not None and row.high is not None and not row.low <= 0 <= row.high
    tint = (row.difference or 0) * scale if always_tinted or misses_zero else 0
    return _Cell(*tables.change(row, places), round(tint, 2), misses_zero)


def _provenance(results: Results) -> dict[str, list[str]]:
    sweeps = [sweep.get("hydra.overrides.task") for sweep in results.sweeps]
    runs = [run for run in results.runs if run.error is None]
    versions = (", ".join(f"{name} {v}" for name, v in run.versions.items()) for run in runs)
    data = []
    for run in runs:
        fold = f", fold {run.fold}" if run.fold else ""
        digests = ", ".join(f"{split} {digest}" for split, digest in run.digests.items())
        data.append(
            f"{run.summary.get('dataset', 'data')}{fold}: {digests or 'no digest recorded'}"
        )
    return {
        "commands": [
            shlex.join(["densefeed", "-m", *overrides]) for overrides in sweeps if overrides
        ],
        "versions": list(dict.fromkeys(text or "not recorded" for text in versions)),
        "data": list(dict.fromkeys(data)),
    }


def publish(results: Results, folder: Path) -> None:
    tables.write_tables(results, folder)
    _write_page(results, folder / "report.html")
    show_table("Study", *tables.overview(results))
    for note in notes.method(results):
        say(note)
    for note in (*results.problems, *notes.cautions(results)):
        say(note, "yellow")
    for run in results.failures:
        say(f"Job {run.name} ({results.describe(run)}) failed: {run.error}", "red")
    say(f"\nReport: {folder / 'report.html'}")


@dataclass
class _Gallery:
    """Several variants' predictions, with the inputs and truth of `run`, as base64 JPEGs."""

    run: Run
    inputs: str
    truth: str
    rows: list[tuple[Variant, Run, str]] = field(default_factory=list)


def _galleries(results: Results, variants: list[Variant]) -> list[_Gallery]:
    """Show one run of each variant, preferring the baseline's first fold and seed."""
    found: list[_Gallery] = []
    first = next(iter(results.baseline.finished), None)
    for variant in variants:
        runs = sorted(variant.finished.values(), key=lambda run: (run.fold, run.seed) != first)
        sheets = ((run, _open(run.folder / EXAMPLES)) for run in runs if "examples" in run.summary)
        if not (chosen := next(((run, sheet) for run, sheet in sheets if sheet), None)):
            continue
        run, sheet = chosen
        height = sheet.height // 3
        inputs, truth, predicted = (
            sheet.crop((0, row * height, sheet.width, (row + 1) * height)) for row in range(3)
        )
        if not (gallery := next((g for g in found if g.run.validated_like(run)), None)):
            gallery = _Gallery(run, _embedded(inputs), _embedded(truth))
            found.append(gallery)
        gallery.rows.append((variant, run, _embedded(predicted)))
    return found


def _preview(variant: Variant) -> str | None:
    """The preview of the variant's first run that has one, as a base64 JPEG."""
    for run in variant.runs:
        if image := _open(run.folder / "preview.png"):
            image.thumbnail(_PREVIEW_SIZE)
            return _embedded(image)
    return None


def _open(path: Path) -> Image.Image | None:
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except OSError:
        return None


def _embedded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
