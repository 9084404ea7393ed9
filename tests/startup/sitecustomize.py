"""A quarter of a short process with torch goes on looking for garbage, much of it at exit."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
