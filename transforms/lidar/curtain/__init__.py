"""Light curtains: the device, its policies and their settings. See docs/light-curtains.md."""

from densefeed.transforms.lidar.curtain.device import CurtainDevice, SparsifyReturn
from densefeed.transforms.lidar.curtain.light_curtain import CurtainNet, LightCurtain

__all__ = ["CurtainDevice", "CurtainNet", "LightCurtain", "SparsifyReturn"]
