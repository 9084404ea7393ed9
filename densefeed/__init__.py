"""Lightning DataModules for optical flow, semantic segmentation and LiDAR."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from densefeed.config.opaque import keep_objects_whole
from densefeed.config.step_overrides import accept_named_steps
from densefeed.errors import ConfigError, DataError, DataWarning

if TYPE_CHECKING:
    from densefeed.datamodules import DataModule

__all__ = ["ConfigError", "DataError", "DataWarning", "load"]

# A checkout without symlinks holds the links to the top-level folders as text files.
if (Path(__file__).parent / "conf").is_file():
    __path__.append(str(Path(__file__).parent.parent))

keep_objects_whole()
accept_named_steps()


def load(*overrides: str, **settings: Any) -> "DataModule":
    """Build a DataModule from the command line's words, from keywords, or from both.

    `load("dataset=sintel", "aug=raft")` and `load(dataset="sintel", aug="raft")` are the same. A
    dataset's own settings are keywords too, so that `root=...` is `"dataset.root=..."`.
    """
    from densefeed.config.build import build  # here, so that importing densefeed stays light
    from densefeed.config.compose import compose, warn_of_ignored
    from densefeed.config.keywords import as_words

    warn_of_ignored(composed := compose(["seed=null", *overrides, *as_words(settings)]))
    return build(**composed)
