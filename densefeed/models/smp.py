"""`model=smp`: a network of segmentation_models_pytorch."""

from typing import Any

from torch import Tensor

from densefeed.errors import ConfigError, suggest
from densefeed.extras import imported
from densefeed.models.published import FitInput
from densefeed.models.segmentation import Segmenter


class SmpSegmenter(Segmenter):
    """`encoder` is an smp encoder's name, or `timm/NAME`. `weights=None` starts untrained."""

    default_lr = 5e-4

    def __init__(
        self,
        dm: Any,
        lr: float | None = None,
        arch: str = "unet",
        encoder: str = "timm/resnet18.a1_in1k",
        weights: str | None = "imagenet",
    ) -> None:
        super().__init__(dm, lr)
        smp = imported("segmentation_models_pytorch", "model=smp", "models")
        if str(arch).lower() not in (known := smp.MODEL_ARCHITECTURES_MAPPING):
            raise ConfigError(f"model.arch is {arch}, which is unknown. {suggest(arch, known)}")
        name = str(encoder).replace("timm/", "tu-", 1)
        if not name.startswith("tu-") and name not in (known := smp.encoders.get_encoder_names()):
            raise ConfigError(
                f"model.encoder is {encoder}, which smp lacks. For timm's, write timm/{encoder}."
                f" {suggest(name, known)}"
            )
        if name.startswith("tu-") and weights not in (None, "imagenet"):
            raise ConfigError(
                f"model.weights is {weights}, but timm's weights are chosen in the encoder's name,"
                " as in timm/resnet18.a1_in1k. Set it to imagenet to use them, or to null for none."
            )
        chosen = True if weights and name.startswith("tu-") else weights  # timm takes only a flag
        try:
            self.network = smp.create_model(arch, name, chosen, dm.channels, self.classes)
            wanted = smp.encoders.get_preprocessing_params(name, weights) if weights else {}
        except (OSError, RuntimeError, LookupError, ValueError) as error:
            raise ConfigError(
                f"model.arch={arch} cannot be built on model.encoder={encoder} with"
                f" model.weights={weights}: {error}\nCheck these names; model.weights=null needs"
                " no download."
            ) from None
        mean, std = wanted.get("mean", [0.5] * 3), wanted.get("std", [0.25] * 3)
        self.fit_input = FitInput(dm, mean, std, multiple=32)

    def forward(self, image: Tensor) -> Tensor:
        scores: Tensor = self.network(self.fit_input(image))
        return scores[..., : image.shape[-2], : image.shape[-1]]
