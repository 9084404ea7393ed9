"""densefeed beside its peers, on the same files and cores, in one run: `make bench`."""
