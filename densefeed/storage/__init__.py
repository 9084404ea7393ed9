"""Where files are: the only code that lists, reads and stamps them. It knows no format."""
