"""Checks for samples that are read without error, but whose labels or inputs are wrong."""

from densefeed.checks.findings import Examination, Problem

__all__ = ["Examination", "Problem"]
