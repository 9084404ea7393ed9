"""Formats a study's results as tables for the terminal, spreadsheets, LaTeX and Markdown."""

import csv
import io
import math
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.storage.writing import write_bytes
from densefeed.study.report import notes
from densefeed.study.report.comparison import ROUNDING_ERROR, Comparison
from densefeed.study.report.results import Results

_FIGURES = (
    *("metric", "n", "mean", "std", "difference", "low", "high", "verdict"),
    *("largest", "more_seeds"),
)
_TEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-"},  # avoids ligatures, and arguments to \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
_TEX_LETTERS = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")  # plain pdfLaTeX can typeset these


def write_tables(results: Results, folder: Path) -> None:
    """Write the tables. Those of the test figures have names that start with test_."""
    writers: dict[str, Callable[[Results], str]] = {
        "results.csv": lambda figures: _csv(_jobs(figures)),
        "comparison.csv": lambda figures: _csv(_comparisons(figures)),
        "table.tex": _latex,
        "table.md": _markdown,
    }
    for name, write in writers.items():
        write_bytes(folder / name, write(results).encode(errors="replace"))
        if results.test:
            write_bytes(folder / f"test_{name}", write(results.test).encode(errors="replace"))
        else:  # a test table from an earlier report is out of date
            (folder / f"test_{name}").unlink(missing_ok=True)


def overview(results: Results) -> tuple[list[str], list[list[str]]]:
    """A header, and one row for each variant, or for each step of a balanced design."""
    compared = len(results.answer) > 1
    header = [*results.columns, *results.headline_metrics]
    if compared:
        header += ["difference [95%]", "verdict"]
    header += ["samples/s", "runs"]
    places = decimals(results.answer)
    rows = []
    for number, variant in enumerate([row.variant for row in results.answer] or results.variants):
        row = [variant.settings.get(name, "") for name in results.columns]
        row += [results.comparisons[name][number].score for name in results.headline_metrics]
        if compared:
            answer = results.answer[number]
            row += [" ".join(change(answer, places)).strip(), answer.verdict]
        rows.append([*row, variant.rate, variant.outcome])
    return header, rows


def decimals(rows: Sequence[Comparison]) -> int:
    """The number of decimal places that shows two digits of a typical standard deviation.

    It is limited so that the largest mean has 3 to 6 significant digits.
    """
    largest = max((abs(row.mean) for row in rows if row.mean), default=1)
    four_digits = 3 - math.floor(math.log10(largest))
    spreads = [row.std for row in rows if row.std]
    wanted = 1 - math.floor(math.log10(statistics.median_high(spreads))) if spreads else four_digits
    return max(0, min(max(wanted, four_digits - 1), four_digits + 2))


def rounded(value: float, places: int, sign: str = "") -> str:
    """`value` with `places` decimals, or with its first digit if that would show only zeros."""
    text = f"{value:{sign}.{places}f}"
    if float(text) == 0 and abs(value) > ROUNDING_ERROR:
        return np.format_float_positional(value, 1, fractional=False, trim="-", sign=bool(sign))
    return text


def change(row: Comparison, places: int) -> tuple[str, str]:
    """The difference and its interval as text. A missing one is an empty string."""
    difference, low, high = (
        "" if value is None else rounded(value, places, "+")
        for value in (row.difference, row.low, row.high)
    )
    return difference, f"[{low}, {high}]" if low else ""


def _jobs(results: Results) -> Iterable[list[Any]]:
    header = ["job", *results.varied, "status", "metric", "value", "samples_per_second", "error"]
    yield [*header, *(f"metrics.{name}" if name in header else name for name in results.metrics)]
    for run in results.runs:
        settings = [run.settings.get(name, "") for name in results.varied]
        status = "replaced" if run.replaced else run.summary["status"]
        if run.overlaps:
            status += " (overlap)"
        outcome = [status, run.metric_name, run.metric, run.rate, run.error]
        values = (run.metrics.get(name, math.nan) for name in results.metrics)
        yield [run.name, *settings, *outcome, *(None if math.isnan(v) else v for v in values)]


def _comparisons(results: Results) -> Iterable[list[Any]]:
    yield ["variant", *_FIGURES]
    for rows in results.comparisons.values():
        for row in rows:
            yield [row.variant.label + row.variant.mark, *(getattr(row, n) for n in _FIGURES)]


def _csv(rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _escape_formula(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    is_negative_number = cell[0] == "-" and cell[1:].replace(".", "", 1).isdecimal()
    return cell if is_negative_number else f"'{cell}"


def paper_table(results: Results) -> list[list[str]]:
    """A header and rows. The first and last cells of a row are text, and the rest are numbers."""
    places = decimals(results.answer)
    table = [["variant", "n", results.metric or "metric", "difference", "95% interval", "verdict"]]
    for row in results.answer:
        score = " ± ".join(rounded(v, places) for v in (row.mean, row.std) if v is not None)
        figures = [str(row.n), score, *change(row, places)]
        table.append([row.variant.short_label + row.variant.mark, *figures, row.verdict])
    return table


def _latex(results: Results) -> str:
    header, *rows = paper_table(results)
    header = list(map(_tex, header))
    arrows = {"higher": r" $\uparrow$", "lower": r" $\downarrow$", None: ""}
    header[2] += arrows[results.better(results.metric)]
    body = [
        [_tex(label), *(f"${f}$".replace("±", r"\pm") if f else "" for f in figures), verdict]
        for label, *figures, verdict in rows
    ]
    header_line, *lines = (" & ".join(cells) + r" \\" for cells in (header, *body))
    remarks = [r"Needs \usepackage{booktabs}.", *notes.method(results), *notes.cautions(results)]
    comments = [f"% {_one_line(remark)}" for remark in remarks]
    start, end = [r"\begin{tabular}{lrrrrl}", r"\toprule"], [r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join([*comments, *start, header_line, r"\midrule", *lines, *end])


def _one_line(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)


def _tex(text: str) -> str:
    signs = (s if _TEX_LETTERS.match(s) else f"(U+{ord(s):04X})" for s in _one_line(text))
    escaped = "".join(_TEX.get(sign, sign) for sign in signs)
    # After a booktabs rule, LaTeX would read "(" as the start of an argument.
    return f"{{}}{escaped}" if escaped.lstrip().startswith("(") else escaped


def _markdown(results: Results) -> str:
    header, *rows = paper_table(results)
    cells = [
        list(map(_md, header)),
        ["---", *["--:"] * 4, "---"],
        *([_md(label), *rest] for label, *rest in rows),
    ]
    remarks = [f"- {_md(note)}" for note in (*notes.method(results), *notes.cautions(results))]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in cells), "", *remarks, ""])


def _md(text: str) -> str:
    # An underscore inside a word is not emphasis, so it needs no escape.
    marks = r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])"
    escaped = re.sub(marks, r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")
