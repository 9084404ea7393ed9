"""The settings of light-curtain sensing, and the method that a model must provide for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

from torch import Tensor

from densefeed.errors import suggest
from densefeed.settings import Expect, SettingError, check_fields
from densefeed.transforms.lidar.curtain.device import CurtainDevice, SparsifyReturn
from densefeed.transforms.lidar.curtain.policies import FLAT, GUIDED


class CurtainNet(Protocol):
    """The one method that a model needs to steer light curtains."""

    def curtain_confidence(self, clouds: Sequence[Tensor]) -> tuple[Tensor, Sequence[float]]:
        """Estimate the probability of an object at each position on the ground.

        Args:
            clouds: B clouds, each float32 [N,4] on the model's device, in the sensor's frame.

        Returns:
            Probabilities [B,K,Y,X] for any K classes or anchors, with y and x ascending, and the
            map's extent in metres: (lowest x, lowest y, highest x, highest y).
        """


@dataclass
class LightCurtain:
    """A sparse LiDAR sweep, followed by curtains that are placed using the points so far.

    Attributes:
        lc_policy: The name of the policy that places a curtain.
        lc_horizon: The number of curtains per scene. A scene gives `lc_horizon + 1` samples.
        init_lidar_num_beams: The number of beams of the first sweep.
        sparsify_return: True for the default thinning of a curtain's pixels, and false for none.
        use_cache: Whether a scene's samples share its curtains. None means only in evaluation.
        contiguous: Whether a scene's samples follow each other. None means only in evaluation.
        net: The `CurtainNet` to ask. None asks the model that a Trainer is running.
    """

    lc_policy: str = "DPOptimizedPolicy"
    lc_horizon: Annotated[int, Expect("a whole number, 0 to 100", lambda n: 0 <= n <= 100)] = 3
    init_lidar_num_beams: Annotated[
        int, Expect("a whole number, 1 to 256", lambda n: 1 <= n <= 256)
    ] = 1
    sparsify_return: SparsifyReturn | bool = True
    use_cache: bool | None = None
    contiguous: bool | None = None
    device: CurtainDevice = field(default_factory=CurtainDevice)
    net: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_fields(self)
        if isinstance(self.net, type):
            problem = f"is the class {self.net.__name__}. Give a model: {self.net.__name__}(...)."
            raise SettingError("LightCurtain", "net", problem)
        if self.lc_policy not in (names := [*GUIDED, *FLAT]):
            problem = f"is {self.lc_policy!r}, which is unknown. {suggest(self.lc_policy, names)}"
            raise SettingError("LightCurtain", "lc_policy", problem)
