"""Checks for black images, and for masks that label no pixel."""

from densefeed.checks.findings import Examination, Problem, darkness
from densefeed.samples import SegmentationSample


def examine(sample: SegmentationSample) -> Examination:
    problems = darkness(sample.frames[0], "image")
    if sample.label is not None and sample.label.min() == sample.ignore:
        fix = "Check that the classes and the ignored values fit the masks."
        problems.append(Problem("warning", "label", "labels no pixel", fix))
    return Examination(sample.frames, problems)
