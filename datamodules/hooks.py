from densefeed.datamodules.lightning.packages import Callback, lightning_package

__all__ = ["Callback", "lightning_package"]
