from densefeed.fingerprint import fingerprint

__all__ = ["fingerprint"]
