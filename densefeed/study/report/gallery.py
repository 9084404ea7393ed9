"""Prepares the jobs' previews and example predictions for the report's page."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from densefeed.study.report.results import Results
from densefeed.study.report.runs import EXAMPLES, Run
from densefeed.study.report.variants import Variant

_PREVIEW_SIZE = (1100, 1100)


@dataclass
class Gallery:
    """Several variants' predictions, with the inputs and truth of `run`, as base64 JPEGs."""

    run: Run
    inputs: str
    truth: str
    rows: list[tuple[Variant, Run, str]] = field(default_factory=list)


def galleries(results: Results, variants: list[Variant]) -> list[Gallery]:
    """Show one run of each variant, preferring the baseline's first fold and seed."""
    found: list[Gallery] = []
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
            gallery = Gallery(run, _embedded(inputs), _embedded(truth))
            found.append(gallery)
        gallery.rows.append((variant, run, _embedded(predicted)))
    return found


def preview(variant: Variant) -> str | None:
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
