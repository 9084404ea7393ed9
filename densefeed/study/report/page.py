"""Writes a study's report: a self-contained HTML page, the tables, and a terminal summary."""

import base64
import datetime
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from densefeed.config.overrides import as_typed
from densefeed.storage.writing import write_bytes
from densefeed.study.report import charts, notes, tables
from densefeed.study.report.comparison import BASELINE, BETTER, WORSE, Comparison
from densefeed.study.report.results import Results
from densefeed.study.report.runs import PICTURES, Run
from densefeed.study.report.variants import Variant
from densefeed.terminal import say, show_table

# Black is the baseline. The rest suit colour-blind readers (Okabe and Ito, and Tol).
_COLORS = (
    *("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7"),
    *("#e69f00", "#56b4e9", "#882255", "#999933"),
)
_MOST_CHARTS, _MOST_IN_FULL = 4, 20
_CLASS_METRIC = re.compile(r"(?:.*/)?iou/(.+)")
# A long name may break after one of its separators, but not inside a word or a number.
_BREAKS = re.compile(r"(?<=[=/,_])|(?<=\.)(?=[^\W\d])")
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
    # The baseline and the variants with a clear verdict are the first to get a colour.
    notable = [v for v in dict.fromkeys([results.baseline, *clear, *ordered]) if v in ordered]
    colors = dict(zip(sorted(notable[: len(_COLORS)], key=ordered.index), _COLORS, strict=False))
    colored_first = list(dict.fromkeys([*colors, *ordered]))
    detailed = list(colors) if results.answer and len(ordered) > _MOST_IN_FULL else ordered
    # The test figures keep the order that validation gave, so variants are never ranked by them.
    labels = [variant.label for variant in ordered]
    hidden = {variant.label for variant in ordered if variant not in detailed}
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
        color_of={variant.label: colors.get(variant, "#c4c4cc") for variant in ordered},
        pieces=_BREAKS.split,
        most_in_full=_MOST_IN_FULL,
        main=_section(results, labels, hidden),
        test=results.test and _section(results.test, labels, hidden),
        overview=tables.overview(results),
        charts=_charts(results, colored_first[::-1]),
        galleries=_galleries(results, colored_first),
        worst=[sheet for v in colors if (sheet := _sheet(results, v, "worst_examples"))],
        previews=[(v, _preview(v) if v in detailed else None) for v in ordered if v.runs],
        **_provenance(results),
    )
    write_bytes(path, page.encode(errors="replace"))


def _section(results: Results, order: list[str], hidden: set[str]) -> dict[str, Any]:
    """The figures of one split. The variants in `hidden` get no column in the grids."""
    position = {label: number for number, label in enumerate(order)}
    answer = sorted(results.answer, key=lambda row: position.get(row.variant.label, len(order)))
    judged = [row for row in answer if row.verdict != BASELINE]
    clear_first = sorted(judged, key=lambda row: row.verdict not in (BETTER, WORSE))
    others = [row.variant for row in clear_first if row.variant.label not in hidden]
    classes = [name for name in results.metrics if _CLASS_METRIC.fullmatch(name)]
    rest = [name for name in results.metrics if name not in (results.metric, *classes)]
    places = tables.decimals(answer)
    return {
        "results": results,
        "answer": answer,
        "judged": judged,
        "axis": charts.difference_axis(answer),
        "change": lambda row: tables.change(row, places),
        "method": notes.method(results),
        "cautions": [*results.problems, *notes.cautions(results)],
        "others": others,
        "class_grid": _grid(results, classes, others, of_classes=True),
        "metric_grid": _grid(results, rest, others, of_classes=False),
    }


def _ordered(results: Results) -> list[Variant]:
    """The baseline first. Where there are more variants than colours, the best come next."""
    many = len(results.variants) > len(_COLORS)
    best = [row.variant for row in results.ranked()] if many else []
    return list(dict.fromkeys([results.baseline, *best, *results.variants]))


def _charts(results: Results, variants: list[Variant]) -> list[charts.Chart]:
    logged = dict.fromkeys(name for run in results.runs for name in run.summary.get("curves", {}))
    # The scores of each class and the source scores are too many to plot.
    minor = {name for name in logged if "/source/" in name or _CLASS_METRIC.fullmatch(name)}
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
                re.sub(r"^(val|test)/(source/)?iou/", "", name),
                better,
                "" if mean is None else tables.rounded(mean, places),
                [_cell(rows[name][v], places, sign / scale, of_classes) for v in variants],
            )
        )
    return grid


def _cell(row: Comparison, places: int, scale: float, always_tinted: bool) -> _Cell:
    misses_zero = row.low is not None and row.high is not None and not row.low <= 0 <= row.high
    tint = (row.difference or 0) * scale if always_tinted or misses_zero else 0
    return _Cell(*tables.change(row, places), round(tint, 2), misses_zero)


def _provenance(results: Results) -> dict[str, list[str]]:
    """The commands, versions and data digests that the section on reproducing the study shows."""
    sweeps = [sweep.get("hydra.overrides.task") for sweep in results.sweeps]
    runs = [run.as_tested() if run.test else run for run in results.runs if run.error is None]
    versions = (", ".join(f"{name} {v}" for name, v in run.versions.items()) for run in runs)
    data = []
    for run in runs:
        fold = f", fold {run.fold}" if run.fold else ""
        digests = ", ".join(f"{split} {digest}" for split, digest in run.digests.items())
        data.append(
            f"{run.summary.get('dataset', 'data')}{fold}: {digests or 'no digest recorded'}"
        )
    tests = [run.test.get("overrides") for run in results.runs if run.test]
    return {
        "commands": [as_typed(["densefeed", "-m", *words]) for words in sweeps if words],
        "test_commands": list(dict.fromkeys(as_typed(["densefeed", *w]) for w in tests if w)),
        "versions": list(dict.fromkeys(text or "not recorded" for text in versions)),
        "data": list(dict.fromkeys(data)),
    }


def publish(results: Results, folder: Path) -> None:
    """Write the page and the tables to `folder`, and print the main figures."""
    tables.write_tables(results, folder)
    _write_page(results, folder / "report.html")
    show_table("Validation scores" if results.test else "Study", *tables.overview(results))
    _say_notes(results)
    if results.test:
        header, *rows = tables.paper_table(results.test)
        show_table("Test scores", header, rows)
        _say_notes(results.test)
    for run in results.failures:
        say(f"Job {run.name} ({results.describe(run)}) failed: {run.error}", "red")
    say(f"\nReport: {folder / 'report.html'}")


def _say_notes(results: Results) -> None:
    for note in notes.method(results):
        say(note)
    for note in (*results.problems, *notes.cautions(results)):
        say(note, "yellow")


@dataclass(frozen=True)
class _Sheet:
    """One run's picture of predictions, cut into its three rows, each a base64 JPEG."""

    variant: Variant
    run: Run
    inputs: str
    truth: str
    predicted: str


def _sheet(results: Results, variant: Variant, key: str) -> _Sheet | None:
    """The picture of one of the variant's runs, preferring the baseline's first fold and seed."""
    first = next(iter(results.baseline.finished), None)
    for run in sorted(variant.finished.values(), key=lambda run: (run.fold, run.seed) != first):
        if key in run.summary and (image := _open(run.folder / PICTURES[key])):
            height = image.height // 3
            rows = (image.crop((0, n * height, image.width, (n + 1) * height)) for n in range(3))
            return _Sheet(variant, run, *map(_embedded, rows))
    return None


def _galleries(results: Results, variants: list[Variant]) -> list[list[_Sheet]]:
    """The variants' predictions, grouped by the data that they were validated on."""
    found: list[list[_Sheet]] = []
    for sheet in filter(None, (_sheet(results, variant, "examples") for variant in variants)):
        if alike := [gallery for gallery in found if gallery[0].run.validated_like(sheet.run)]:
            alike[0].append(sheet)
        else:
            found.append([sheet])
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
    image.save(buffer, "JPEG", quality=80, subsampling=0)  # thin classes keep their colours
    return base64.b64encode(buffer.getvalue()).decode()
