"""Masks that read without error, and yet teach nothing."""

from densefeed.checks.examination import Examination, Problem
from densefeed.samples import IGNORE, SegmentationSample


def examine(sample: SegmentationSample) -> Examination:
    if sample.label is None:  # `unlabelled=val` trains on validation's images, but not its masks
        return Examination(())
    if sample.label.min() < IGNORE:
        return Examination(sample.frames)
    fix = "See that the classes and the ignored values fit the masks."
    return Examination(sample.frames, [Problem("warning", "label", "labels no pixel", fix)])
