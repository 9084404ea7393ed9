"""Photos and masks that read without error, and yet teach nothing."""

from densefeed.checks.examination import Examination, Problem, darkness
from densefeed.samples import SegmentationSample


def examine(sample: SegmentationSample) -> Examination:
    problems = darkness(sample.frames[0], "image")
    if sample.label is None:
        return Examination(sample.frames, problems)
    if sample.label.min() == sample.ignore:
        fix = "See that the classes and the ignored values fit the masks."
        problems.append(Problem("warning", "label", "labels no pixel", fix))
    return Examination(sample.frames, problems)
