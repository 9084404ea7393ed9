"""Checks for samples that are read without error, but whose labels or inputs are wrong."""

from densefeed.checks.examination import Examination, Problem

__all__ = ["Examination", "Problem"]
