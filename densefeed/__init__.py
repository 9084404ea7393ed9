"""Lightning DataModules for optical flow, semantic segmentation and LiDAR."""

from pathlib import Path
from typing import TYPE_CHECKING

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


def load(*overrides: str) -> "DataModule":
    """Build a DataModule from the command line's words: `load("dataset=sintel", "aug=raft")`."""
    from densefeed.config.build import build  # here, so that importing densefeed stays light
    from densefeed.config.compose import compose, warn_of_ignored

    warn_of_ignored(settings := compose(overrides))
    return build(**settings)
