"""Reads the results of a study's jobs, compares them, and writes tables and an HTML page."""
