"""Lightning DataModules for optical flow, semantic segmentation and LiDAR."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from densefeed import hooks
from densefeed.errors import ConfigError, DataError, DataWarning, OutageError

if TYPE_CHECKING:
    from densefeed.datamodules import DataModule
    from densefeed.datamodules.preprocessor import Preprocessor

__all__ = ["ConfigError", "DataError", "DataWarning", "OutageError", "load", "preprocessor"]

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


def preprocessor(
    ckpt_path: "str | Path | DataModule", *, part: str | None = None, **settings: Any
) -> "Preprocessor":
    """An object that prepares one new input as the checkpoint's run prepared its validation data.

    It needs no dataset. The checkpoint may be from `command=fit` or from your own Trainer, or any
    file of `torch.save` that has `dm.state_dict()` as an entry. It is loaded with `weights_only`.

    Args:
        ckpt_path: The checkpoint's path, a folder that `densefeed.huggingface.Trainer` saved, or
            the DataModule itself.
        part: The part of a mixture to follow. The default is the first that validates.
        settings: Settings that replace the run's, such as `scale="none"`. A step of your own that
            acts in validation must be given again, since a checkpoint may not choose what is
            imported. `field_of_view=False` takes whole clouds where the run kept KITTI's view.
    """
    from densefeed.datamodules import DataModule, preprocessing
    from densefeed.datamodules.preprocessor import Preprocessor
    from densefeed.training.weights import read_checkpoint

    if isinstance(ckpt_path, DataModule):
        where = type(ckpt_path).__name__
        entry = preprocessing.stored_preprocessing(ckpt_path)
    else:
        path = Path(ckpt_path).expanduser()
        if (path / preprocessing.STATE_FILE).is_file():
            path /= preprocessing.STATE_FILE
        if not path.is_file():
            raise ConfigError(
                f"ckpt_path is {path}, which is not a file. Give a .ckpt file, or a folder that"
                " densefeed.huggingface.Trainer saved."
            )
        where = str(path)
        entry = preprocessing.entry_of(read_checkpoint(path), where)
    return Preprocessor(preprocessing.of_part(entry, where, part), where, **settings)


def _build_option(dm: Any, group: str, name: str) -> Any:
    from densefeed.config.build import build_option

    return build_option(dm, group, name)


hooks.build_option = _build_option
