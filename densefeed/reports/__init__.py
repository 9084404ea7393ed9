"""A sweep's results: gathered from its jobs, as a table, a spreadsheet and a page."""
