"""From an index of files to batches: order, workers and caches. Nothing here knows a task."""
