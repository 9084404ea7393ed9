"""Writes a study's files, and says what it found."""

from pathlib import Path

from densefeed.commands.terminal import say, show_table
from densefeed.reports import notes
from densefeed.reports.page import write_page
from densefeed.reports.results import Results
from densefeed.reports.tables import overview, write_tables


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
