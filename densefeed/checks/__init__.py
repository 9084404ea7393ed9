"""Faults in samples that read without error: labels that are well-formed but wrong."""
