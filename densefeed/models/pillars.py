"""A baseline detector: pillars of points, a few convolutions, and a box at each heatmap peak.

It reads only `points` and `boxes`, so it runs with any voxels and targets, or with none.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric

from densefeed.errors import ConfigError
from densefeed.metrics import UnofficialBevAP
from densefeed.models.baseline import BaselineModel, conv
from densefeed.samples import Batch

_CELL, _WIDTH = 0.8, 32  # a pillar's side in metres, and the map's channels
_MOST_BOXES, _LEAST_SCORE = 64, 0.02


class PillarMap(nn.Module):
    """Turns points into a bird's-eye feature map over `extent`: (x min, y min, x max, y max)."""

    def __init__(self, dm: Any) -> None:
        super().__init__()
        if bounds := dm.point_range or (dm.voxels and dm.voxels.range):
            x, y, _, x_max, y_max, _ = bounds
        elif "synthetic" in dm.traits:
            x, y, x_max, y_max = 0, -16, 54.4, 16
        elif getattr(dm, "field_of_view", False):
            x, y, x_max, y_max = 0, -40, 70.4, 40
        else:
            x, y, x_max, y_max = -70.4, -40, 70.4, 40
        sides = (y_max - y, x_max - x)
        self.rows, self.columns = (math.ceil(side / _CELL - 1e-6) for side in sides)
        self.extent = (x, y, x + self.columns * _CELL, y + self.rows * _CELL)
        self.point = nn.Linear(min(dm.num_point_features, 4), 16)
        self.fine = conv(16 + 1, _WIDTH)
        self.coarse = nn.Sequential(conv(_WIDTH, _WIDTH, 2), conv(_WIDTH, _WIDTH))

    def forward(self, points: Tensor, samples: int) -> tuple[Tensor, Tensor, Tensor]:
        """For `points` [N,1+C]: the map [B,32,Y,X], each point's features, and its flat cell.

        Points beyond the extent share one extra cell, which the map leaves out.
        """
        position = (points[:, 1:3] - points.new_tensor(self.extent[:2])) / _CELL
        x, y = position.floor().long().unbind(1)
        spare = samples * self.rows * self.columns
        within = (x >= 0) & (x < self.columns) & (y >= 0) & (y < self.rows)
        cells = torch.where(within, (points[:, 0].long() * self.rows + y) * self.columns + x, spare)
        local = [2 * (position % 1) - 1, 2 * points[:, 3:4] + 2, points[:, 4:5].tanh()]
        encoded = self.point(torch.cat(local, 1).to(self.point.weight)).relu()
        pooled = encoded.new_zeros(spare + 1, 16)
        pooled = pooled.scatter_reduce(0, cells[:, None].expand_as(encoded), encoded, "amax")
        density = torch.bincount(cells, minlength=spare + 1).log1p().to(encoded)[:, None] / 2
        pillars = torch.cat([pooled, density], 1)[:spare].view(samples, self.rows, self.columns, -1)
        fine = self.fine(pillars.permute(0, 3, 1, 2))
        return fine + functional.interpolate(self.coarse(fine), fine.shape[-2:]), encoded, cells


class PillarProbe(BaselineModel):
    task = "lidar"
    metric_name = "val/unofficial_bev_ap"
    default_lr = 1.5e-2

    def __init__(self, dm: Any, lr: float | None = None) -> None:
        super().__init__(dm, lr)
        if "boxes" not in dm.traits:
            raise ConfigError(
                "model=pillars finds boxes, and this data has none. Use model=points."
            )
        self.classes, self.map = dm.num_classes, PillarMap(dm)
        last = nn.Conv2d(_WIDTH, self.classes + 10, 1)
        last.weight.data *= 0.1
        last.state_dict()["bias"][: self.classes] = -5  # most cells are empty
        self.head = nn.Sequential(conv(_WIDTH, _WIDTH), last)

    def forward(self, points: Tensor, samples: int) -> tuple[Tensor, Tensor]:
        """Class logits [B,K,Y,X], and each cell's box [B,Y*X,10].

        A box is x and y from the cell's centre, z, the log of its three sizes in metres, the
        cosines of twice its yaw and of its yaw, and their sines.
        """
        output = self.head(self.map(points, samples)[0]).float()
        return output[:, : self.classes], output[:, self.classes :].flatten(2).mT

    def _centres(self) -> Tensor:
        """float32 [Y*X,2]: x and y of each cell."""
        ys, xs = (torch.arange(n, device=self.device) for n in (self.map.rows, self.map.columns))
        low = torch.tensor(self.map.extent[:2], device=self.device)
        return (torch.cartesian_prod(ys, xs).flip(1) + 0.5) * _CELL + low

    def loss(self, batch: Batch) -> Tensor:
        logits, codes = self(batch["points"], len(batch["id"]))
        centres, classes = self._centres(), batch["box_classes"]
        gaps = (centres[:, None] - batch["boxes"][:, None, :, :2]).square().sum(-1)
        gap, nearest = gaps.masked_fill(classes[:, None] == 0, math.inf).min(-1)
        heat = (-gap.clamp(max=30) / _CELL**2).exp()
        wanted = functional.one_hot(classes.gather(1, nearest), self.classes + 1)[..., 1:]
        heat_loss = functional.binary_cross_entropy_with_logits(
            logits.flatten(2).mT, wanted * heat[..., None], reduction="sum"
        )
        row, cell = (heat > 0.1).nonzero(as_tuple=True)
        box = batch["boxes"][row, nearest[row, cell]]
        # The doubled yaw gives the box's axis even where front and back look alike.
        turns = torch.cat([2 * box[:, 6:], box[:, 6:]], 1)
        offset = box[:, :2] - centres[cell]
        target = [offset, box[:, 2:3], box[:, 3:6].log(), turns.cos(), turns.sin()]
        error = functional.smooth_l1_loss(
            codes[row, cell], torch.cat(target, 1), reduction="none", beta=0.1
        )
        box_loss = (error * error.new_tensor([2, 2, 1, 1, 1, 1, 1, 0.2, 1, 0.2])).sum(1)
        loss: Tensor = (heat_loss + (box_loss * heat[row, cell]).sum()) / heat.sum().clamp(min=1)
        return loss

    def predict(self, batch: Batch) -> list[dict[str, Tensor]]:
        logits, codes = self(batch["points"], len(batch["id"]))
        heat, classes = logits.sigmoid().max(1)
        is_peak = heat == functional.max_pool2d(heat, 3, 1, 1)
        peaks = (heat * is_peak).flatten(1)
        scores, cells = peaks.topk(min(_MOST_BOXES, peaks.shape[1]))
        code = codes.take_along_dim(cells[..., None], 1)
        yaw = torch.atan2(code[..., 8:9], code[..., 6:7]) / 2
        backwards = yaw.cos() * code[..., 7:8] + yaw.sin() * code[..., 9:] < 0
        position = [code[..., :2] + self._centres()[cells], code[..., 2:3]]
        yaw = torch.where(backwards, yaw - yaw.sign() * math.pi, yaw)
        boxes = torch.cat([*position, code[..., 3:6].exp(), yaw], -1)
        found = {
            "boxes": boxes,
            "classes": classes.flatten(1).gather(1, cells) + 1,
            "scores": scores,
        }
        return [
            {key: value[row, kept] for key, value in found.items()}
            for row, kept in enumerate(scores > _LEAST_SCORE)
        ]

    def curtain_confidence(self, clouds: Sequence[Tensor]) -> tuple[Tensor, Sequence[float]]:
        """The confidence map that steers a light curtain. See `CurtainNet`."""
        numbered = [functional.pad(cloud, (1, 0), value=row) for row, cloud in enumerate(clouds)]
        return self(torch.cat(numbered), len(clouds))[0].sigmoid(), self.map.extent

    def new_metric(self) -> Metric:
        return UnofficialBevAP(self.classes)

    def score(self, metric: Metric, prediction: Any, batch: Batch) -> None:
        metric.update(prediction, batch["boxes"], batch["box_classes"], batch["is_filler"])
