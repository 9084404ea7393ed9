"""A study's results: read from its jobs' folders, compared, and shown as tables and a page."""
