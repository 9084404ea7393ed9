"""Writes a study's files, and says what it found."""

from pathlib import Path

from densefeed.study.report import notes
from densefeed.study.report.page import write_page
from densefeed.study.report.results import Results
from densefeed.study.report.tables import overview, write_tables
from densefeed.terminal import say, show_table


def publish(results: Results, folder: Path) -> None:
    write_tables(results, folder)
    write_page(results, folder / "report.html")
    show_table("Study", *overview(results))
    for note in notes.method(results):
        say(note)
    for note in (*results.problems, *notes.cautions(results)):
        say(note, "yellow")
    for run in results.failures:
        say(f"Job {run.name} ({results.describe(run)}) failed: {run.error}", "red")
    say(f"\nReport: {folder / 'report.html'}")
