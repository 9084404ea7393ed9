from tests.support.runs import signals, whole_run  # noqa: F401
