"""Lightning DataModules for optical flow, semantic segmentation and LiDAR."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from densefeed import hooks
from densefeed.errors import ConfigError, DataError, DataWarning

if TYPE_CHECKING:
    from densefeed.datamodules import DataModule

__all__ = ["ConfigError", "DataError", "DataWarning", "load"]

# In a checkout without symlinks, the links to the top-level folders are text files.
if (Path(__file__).parent / "conf").is_file():
    __path__.append(str(Path(__file__).parent.parent))


def load(*overrides: str, **settings: Any) -> "DataModule":
    """Build a DataModule from command-line overrides, from keywords, or from both.

    `load("dataset=sintel", "aug=raft")` and `load(dataset="sintel", aug="raft")` are the same. A
    dataset's settings are keywords too: `root=...` means `"dataset.root=..."`.
    """
    # These are imported late, so that `import densefeed` loads neither Hydra nor torch.
    from densefeed.config.build import build
    from densefeed.config.compose import compose, warn_of_ignored
    from densefeed.config.overrides import from_keywords

    config = compose([*overrides, *from_keywords(settings)])
    warn_of_ignored(config)
    return build(**config)


def _build_option(dm: Any, group: str, name: str) -> Any:
    from densefeed.config.build import build_option

    return build_option(dm, group, name)


hooks.build_option = _build_option
