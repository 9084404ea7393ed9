"""Draws the sheets of gallery.md from generated data: every named step, on each task it fits."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import densefeed
from densefeed.config.named_steps import named_steps
from densefeed.config.options import option_names
from densefeed.pictures.sheet import Shot
from densefeed.transforms.lidar.boxes import find_owners

WIDTH, GAP, CAPTION = 1200, 8, 36
SETTINGS = {  # where the default would be hard to see
    "shift": "max_share=0.2",
    "zoom": "max_change=0.5",
    "rotate": "degrees=30",
    "shear": "degrees=30",
    "perspective": "max_share=0.2",
    "elastic": "pixels=8 spacing=32",
    "grid": "max_change=0.6",
    "policy": "n=3 magnitude=15",
    "cutmix": "area=[0.3,0.3]",
    "gamma": "gamma=[2,2]",
    "posterize": "bits=[2,2]",
    "solarize": "threshold=[128,128]",
    "sharpen": "factor=[12,12]",
    "blur": "sigma=[2,2]",
    "noise": "std=[25,25]",
    "jpeg": "quality=[5,5]",
    "one_of": "steps=[gray,color]",
    "erase": "side=[30,50]",
    "limit": "pixels=4",
    "drop": "min_points=150",
    "rescale": "factor=[0.7,0.7]",
    "translate": "std=[5,5,0]",
    "dropout": "max_share=0.95",
    "jitter": "std=0.5 clip=1",
}
POSITIONS = {"rot90": 2}  # where the first draw would be hard to recognise
STREETS = ("dataset=synthetic_lidar", "dataset.num_samples=8", "point_range=[-32,-22,-3,32,22,2]")


def tile(words, captions, position=0):
    """The preview's panels whose captions start so, side by side."""
    dm = densefeed.load(*words, "num_workers=0", "batch_size=1")
    maker, key = dm.loaders.training_maker(), dm.loaders.order().key(0, 0)
    key = key._replace(position=position)  # the same sample, with other random numbers
    source = maker.sources[key.source]
    shot = Shot(key, source.read(source.index[key.record], dm.loaders.cache), *maker.alone(key))
    panels = dm.task_object.draw_sample(dm, shot).panels
    chosen = [next(p for name, p in panels.items() if name.startswith(c)) for c in captions]
    return Image.fromarray(np.hstack(chosen))


def named(name):
    """A step's caption, its further settings, and the words for both."""
    settings = SETTINGS.get(name, "")
    return name, settings, [f"aug.{name}.{setting}" for setting in ["p=1", *settings.split()]]


def sheet(file, words, captions, columns, steps):
    """Writes the sheet of the `steps` that fit the data, and returns the names of the others."""
    tiles, unfit = {("none", ""): tile(words, captions)}, []
    for name, settings, own in steps:
        try:
            tiles[name, settings] = tile([*words, *own], captions, POSITIONS.get(name, 0))
        except densefeed.ConfigError:
            unfit.append(name)
    first, width = tiles["none", ""], (WIDTH - GAP) // columns - GAP
    height = width * first.height // first.width
    page = Image.new("RGB", (WIDTH, -(-len(tiles) // columns) * (height + CAPTION) + GAP), "white")
    pen = ImageDraw.Draw(page)
    for number, ((name, settings), picture) in enumerate(tiles.items()):
        left = GAP + number % columns * (width + GAP)
        top = CAPTION + number // columns * (height + CAPTION)
        page.paste(ImageOps.contain(picture, (width, height)), (left, top))
        if picture.size != first.size and name.startswith("scale="):
            settings = f"{picture.height}x{picture.width // len(captions)}"
        font = ImageFont.load_default(16)
        pen.text((left, top - 22), name, "black", font)
        pen.text((left + font.getlength(name) + 10, top - 22), settings, "gray", font)
    page.save(file, quality=70)
    return unfit


def write_labelled_scans(root):
    """The generated streets in SemanticKITTI's layout, each repeated to surround the sensor."""
    dm = densefeed.load(*STREETS)
    for number in range(4):
        batch = dm.replay(0, number).batch
        points = batch["points"][:, 1:].numpy()
        owners = find_owners(points.copy(), batch["boxes"][0].double().numpy())
        car, road, building = 10, 40, 50
        ids = np.where(owners >= 0, car, np.where(points[:, 2] < -1.4, road, building))
        quarter = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
        around = np.vstack([points @ np.linalg.matrix_power(quarter, n) for n in range(4)])
        for folder, suffix, values in (
            ("velodyne", "bin", around.astype("<f4")),
            ("labels", "label", np.tile(ids, 4).astype("<u4")),
        ):
            file = root / f"sequences/00/{folder}/{number:06}.{suffix}"
            file.parent.mkdir(parents=True, exist_ok=True)
            values.tofile(file)


def main(folder):
    folder.mkdir(exist_ok=True)
    steps, few = list(map(named, named_steps())), "dataset.num_samples=8"
    steps.insert(list(named_steps()).index("policy") + 1, ("aug=trivial", "", ["aug=trivial"]))
    photos = ("dataset=synthetic_segmentation", few)
    options = [f"{g}={o}" for g in ("crop", "scale") for o in option_names(g) if o != "none"]
    sized = [(word, "", [word, "crop.size=[96,96]"]) for word in options]
    small = ["crop=foreground", "crop.size=[32,32]", "crop.foreground_p=1"]
    sized[options.index(small[0])] = (small[0], "size=[32,32] foreground_p=1", small)
    sheet(folder / "sizes.webp", photos, ("image,", "label"), 3, sized)
    unfit = [
        sheet(folder / "segmentation.webp", photos, ("image,", "label"), 3, steps),
        sheet(folder / "flow.webp", ("dataset=synthetic_flow", few), ("frame 2", "flow"), 3, steps),
        sheet(folder / "boxes.webp", STREETS, ("batch",), 5, steps),
    ]
    left = [step for step in steps if all(step[0] in each for each in unfit)]
    with tempfile.TemporaryDirectory() as root:
        write_labelled_scans(Path(root))
        scans = ("dataset=semantic_kitti", f"dataset.root={root}", "dataset.train_sequences=[0]")
        scans += ("mode=train_noval", "point_range=[-25,-25,-3,25,25,2]")
        if left := sheet(folder / "points.webp", scans, ("batch",), 3, left):
            sys.exit(f"No sheet has {', '.join(left)}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", densefeed.DataWarning)  # crop.size is for the crops alone
    main(Path(__file__).parent / "gallery")
