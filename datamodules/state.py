from densefeed.loading.state import find, warn_of_changes

__all__ = ["find", "warn_of_changes"]
