"""`model=raft`: torchvision's RAFT, with the paper's sequence loss."""

from typing import Any

from torch import Tensor

from densefeed.errors import ConfigError, suggest
from densefeed.extras import imported
from densefeed.models.flow import FlowEstimator
from densefeed.models.published import FitInput
from densefeed.samples import Batch

_LONGEST = 400  # pixels; the loss leaves out longer vectors


class Raft(FlowEstimator):
    """`weights` names one of torchvision's checkpoints, such as C_T_V2. None starts untrained.

    In the loss, each of the `iterations` weighs `gamma` times as much as the next.
    """

    default_lr = 4e-4

    def __init__(
        self,
        dm: Any,
        lr: float | None = None,
        arch: str = "large",
        weights: str | None = None,
        iterations: int = 12,
        gamma: float = 0.8,
    ) -> None:
        super().__init__(dm, lr)
        if dm.channels != 3:
            raise ConfigError(
                f"model=raft takes 3 channels, but the images have {dm.channels}. Choose one or"
                " three with dataset.bands, or use model=auto."
            )
        models = imported("torchvision.models", "model=raft", "models")
        if arch not in (sizes := ("large", "small")):
            raise ConfigError(f"model.arch is {arch}, which is unknown. {suggest(arch, sizes)}")
        if type(iterations) is not int or iterations < 1:
            raise ConfigError(f"model.iterations is {iterations}. Give a whole number, 1 or more.")
        known = models.get_model_weights(f"raft_{arch}").__members__
        if weights is not None and weights not in known:
            choices = suggest(weights, [*known, "null"])
            raise ConfigError(f"model.weights is {weights}, which is unknown. {choices}")
        try:
            self.network = models.get_model(f"raft_{arch}", weights=weights)
        except OSError as error:
            raise ConfigError(
                f"model.weights={weights} cannot be downloaded: {error}. To start untrained, set"
                " model.weights=null."
            ) from None
        self.fit_input = FitInput(dm, [0.5] * 3, [0.5] * 3, multiple=8, least=128)
        self.iterations, self.gamma = iterations, gamma
        self.pretrained = weights is not None

    def sequence(self, images: Tensor) -> list[Tensor]:
        """The flow [B,2,H,W] after each iteration, for frames [B,2,3,H,W]."""
        flows = self.network(*map(self.fit_input, images.unbind(1)), self.iterations)
        return [flow[..., : images.shape[-2], : images.shape[-1]] for flow in flows]

    def forward(self, images: Tensor) -> Tensor:
        return self.sequence(images)[-1]

    def loss(self, batch: Batch) -> Tensor:
        truth = batch["flow"]
        counted = (batch["valid"] & (truth.norm(dim=1) < _LONGEST))[:, None]
        total = truth.new_zeros(())
        for flow in self.sequence(batch["images"]):
            total = self.gamma * total + ((flow - truth).abs() * counted).mean()
        return total  # type: ignore[no-any-return]

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        most = 1.0 if gradient_clip_val is None else gradient_clip_val  # the paper clips at 1
        self.clip_gradients(optimizer, most, gradient_clip_algorithm)
