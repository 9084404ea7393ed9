"""The settings of light-curtain sensing, and how it gets uncertainty maps from a model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol

import torch
from torch import Tensor, nn

from densefeed.errors import ConfigError, counted, suggest
from densefeed.samples import Array
from densefeed.settings import Expect, SettingError, check_fields
from densefeed.transforms.lidar.curtain.device import CurtainDevice, SparsifyReturn
from densefeed.transforms.lidar.curtain.policies import FLAT, GUIDED
from densefeed.transforms.lidar.curtain.uncertainty import Extent, Uncertainty

_METHOD = "curtain_confidence"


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


def unwrap_model(model: Any) -> Any:
    """Unwrap the `CurtainNet`. Calling a wrapper such as DDP would involve all ranks."""
    if isinstance(model, type):
        name = model.__name__
        raise ConfigError(f"curtain.net is the class {name}. Give a model: {name}(...).")
    while not hasattr(type(model), _METHOD) and isinstance(getattr(model, "module", 0), nn.Module):
        model = model.module
    if not hasattr(model, _METHOD):
        raise ConfigError(
            f"curtain.lc_policy follows the model, but {type(model).__name__} has no method"
            f" {_METHOD}(clouds). Add one, as docs/light-curtains.md shows, or choose a policy that"
            " needs no model, such as curtain.lc_policy=RandomParallel."
        )
    return model


def ask_model(net: Any, clouds: Sequence[Array]) -> list[Uncertainty]:
    """Run the model once on all float32 [N,4] clouds, in evaluation mode without gradients."""
    device = next((tensor.device for tensor in _tensors(net)), None)
    modules = net.modules() if isinstance(net, nn.Module) else ()
    modes = {part: part.training for part in modules}
    try:
        if modes:
            net.eval()
        with torch.no_grad():
            answer = net.curtain_confidence([torch.tensor(c, device=device) for c in clouds])
    finally:
        if modes:
            net.train(modes[net])  # A module's `train` may do more than set its flag.
        for part, training in modes.items():  # Some submodules may have been frozen.
            part.training = training
    scores, extent = _checked(answer, len(clouds), f"{type(net).__name__}.{_METHOD}")
    return [Uncertainty.of_scores(one, extent) for one in scores]


def weights_stamp(net: Any) -> object:
    """A value that changes with the weights. It includes sums, to notice edits through `.data`."""
    tensors = _tensors(net)
    edits = [0 if tensor.is_inference() else tensor._version for tensor in tensors]
    sums = [tensor.detach().sum(dtype=torch.float32).to(tensors[0].device) for tensor in tensors]
    return id(net), edits, torch.stack(sums).tolist() if sums else None


def _tensors(net: Any) -> list[Tensor]:
    if not isinstance(net, nn.Module):
        return []
    return list(itertools.chain(net.parameters(), net.buffers()))


def _checked(answer: Any, count: int, method: str) -> tuple[Array, Extent]:
    try:
        scores, ends = answer
        near, right, far, left = extent = tuple(map(float, ends))
        scores = scores.detach().float().cpu().numpy()
    except (TypeError, ValueError, AttributeError, RuntimeError):
        raise ConfigError(
            f"{method} must return a tensor of probabilities [B,K,Y,X], and the map's extent as"
            " (x from, y from, x to, y to)."
        ) from None
    if scores.ndim != 4 or len(scores) != count or not scores.size:
        raise ConfigError(
            f"{method} returned the shape {list(scores.shape)} for {counted(count, 'cloud')}, but"
            f" must return [{count},K,Y,X]."
        )
    if not (scores.min() >= 0 and scores.max() <= 1):
        raise ConfigError(
            f"{method} returned values from {scores.min():g} to {scores.max():g}, but must return"
            " probabilities. Apply a sigmoid to logits; NaN means that training has diverged."
        )
    if not (all(map(math.isfinite, extent)) and max(near, 5) < far and right < left):
        raise ConfigError(
            f"{method} returned the extent {extent}, but must return (x from, y from, x to, y to)"
            " in metres, reaching beyond x = 5."
        )
    return scores, (near, right, far, left)
