"""Values that vary by the kind of data, such as `p: {sparse: 0, default: 0.1}`."""

from collections.abc import Mapping, Sequence
from typing import Any

from densefeed.config.declarations import Declared, declared
from densefeed.config.options import option_names, read_option

_KINDS = {"flow", "segmentation", "lidar", "sparse", "boxes", "synthetic", "default"}


def kinds_of(cls: Any, dataset: Mapping[str, Any]) -> list[str]:
    """The kinds of data that the DataModule class `cls` gives with the settings `dataset`.

    The most specific kind comes first, such as "sparse" before "flow".
    """
    kinds = [trait for trait in cls.traits if trait != "boxes" or not dataset.get("point_labels")]
    if dataset.get("sparse"):
        kinds.append("sparse")
    return [*kinds, cls.task, cls.options_of]


def for_kinds(node: Mapping[str, Any], kinds: Sequence[str]) -> dict[str, Any]:
    """Pick each varying value's entry for `kinds`. A setting with no such entry is dropped."""
    chosen = {}
    for name, value in node.items():
        if not varies(value, kinds):
            chosen[name] = value
        elif kind := next((kind for kind in (*kinds, "default") if kind in value), None):
            chosen[name] = value[kind]
    return chosen


def varies(value: Any, kinds: Sequence[str] = ()) -> bool:
    return isinstance(value, dict) and bool(value) and value.keys() <= {*_KINDS, *kinds}


def datasets_in(node: Mapping[str, Any]) -> list[tuple[Declared, Mapping[str, Any]]]:
    """The class and the settings of a dataset, or of each part of a mixture."""
    if isinstance(parts := node.get("parts"), dict) and parts:
        nodes = [part for part in parts.values() if isinstance(part, dict)]
        return [dataset for part in nodes for dataset in datasets_in(part)]
    if node.get("dataset") in option_names("dataset"):
        node = {**read_option("dataset", node["dataset"]), **node}
    return [(declared(str(node.get("_target_"))), node)]
