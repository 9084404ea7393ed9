"""densefeed with no Hydra: a plain loop over segmentation batches."""

import torch

from densefeed.datamodules import SyntheticSegmentationDataModule
from densefeed.metrics import MeanIoU
from densefeed.transforms import ColorJitter, HorizontalFlip, RandomCrop

dm = SyntheticSegmentationDataModule(
    num_samples=64,
    crop=RandomCrop((64, 64)),
    aug=[HorizontalFlip(p=0.5), ColorJitter(0.2, 0.2, 0.2, 0.02)],
    normalize="imagenet",
    batch_size=8,
)
dm.prepare_data()
dm.setup("fit")

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Conv2d(3, dm.num_classes, 3, padding=1).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
loss = torch.nn.CrossEntropyLoss(ignore_index=dm.ignore_index)

loader = dm.train_dataloader()
for _ in range(5):  # each full pass is the next epoch
    for batch in loader:
        batch = dm.to_device(batch, device)  # moves and normalises
        optimizer.zero_grad()
        loss(model(batch["image"]), batch["label"]).backward()
        optimizer.step()

miou = MeanIoU(dm.num_classes, dm.ignore_index).to(device)
with torch.no_grad():
    for batch in dm.val_dataloader():
        batch = dm.to_device(batch, device)
        miou.update(model(batch["image"]), batch["label"])
print(f"mIoU {miou.compute():.3f}")
