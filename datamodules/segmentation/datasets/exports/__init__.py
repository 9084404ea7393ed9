"""Folders as labelling tools and other libraries write them; see docs/own-data.md."""
