"""Light-curtain sensing. Workers read the scenes, and the loader's thread places the curtains."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from densefeed.errors import warn
from densefeed.loading.order import Key, Rollout
from densefeed.loading.pipeline import FinishContext
from densefeed.samples import Array, Draws, LidarSample, read_only
from densefeed.transforms.lidar.curtain import LightCurtain, SparsifyReturn, policies
from densefeed.transforms.lidar.curtain.depth import DepthImage
from densefeed.transforms.lidar.curtain.light_curtain import ask_model, unwrap_model, weights_stamp
from densefeed.transforms.lidar.curtain.uncertainty import Uncertainty, prior

NO_MODEL = "There is no model, so curtains follow a simple prior that is updated from the returns."


class Reading(NamedTuple):
    """One curtain: the map that guided it, its float64 [W] depths, and its [N,4] returns."""

    uncertainty: Uncertainty | None
    curtain: Array
    returns: Array


@dataclass(slots=True, kw_only=True)
class SweptSample(LidarSample):
    """A scene during sensing. `points` holds the first sweep, and then each reading's returns."""

    depth: DepthImage
    readings: tuple[Reading, ...] = ()


def first_sweep(sample: LidarSample, depth: DepthImage, beams: int) -> SweptSample:
    """Replace the sample's points with a sweep of a LiDAR that has few beams."""
    values = {f.name: getattr(sample, f.name) for f in dataclasses.fields(sample)}
    values["points"] = read_only(depth.lidar(beams), np.float32)
    return SweptSample(**values, depth=depth)


def rollout_of(curtain: LightCurtain, training: bool) -> Rollout:
    contiguous = not training if curtain.contiguous is None else curtain.contiguous
    return Rollout(curtain.lc_horizon + 1, contiguous)


def follows_model(curtain: LightCurtain) -> bool:
    return curtain.lc_policy in policies.GUIDED and curtain.lc_horizon > 0


@dataclass
class _Progress:
    """One scene's curtains so far, which that scene's samples share.

    `name` seeds the random choices, and `wanted` is the most curtains that a sample asks for.
    """

    name: str
    sample: SweptSample
    readings: list[Reading] = field(default_factory=list)
    wanted: int = 0

    def cloud(self, count: int | None = None) -> Array:
        """The first sweep, and the returns of the first `count` curtains."""
        returns = [reading.returns for reading in self.readings[:count]]
        return np.concatenate([self.sample.points, *returns])


def sense(
    curtain: LightCurtain,
    keys: Sequence[Key],
    samples: Sequence[SweptSample],
    context: FinishContext,
) -> list[SweptSample]:
    """Return each sample after `key.step` curtains. The model gets all scenes in one batch."""
    training = keys[0].epoch is not None
    sharing = not training if curtain.use_cache is None else curtain.use_cache
    guided = follows_model(curtain)
    net = unwrap_model(context.model) if guided and context.model is not None else None
    if guided and net is None and context.kept is not None:
        warn(f"{NO_MODEL} Give a Trainer the DataModule itself, or set dm.curtain.net.")

    scenes: dict[str | int, _Progress] = {}
    scene_of_row = []
    for row, (key, sample) in enumerate(zip(keys, samples, strict=True)):
        name = _name(curtain, key, sample, context.seed)
        scene = scenes.setdefault(name if sharing else row, _Progress(name, sample))
        scene.wanted = max(scene.wanted, 0 if key.filler else key.step)
        scene_of_row.append(scene)

    # In training, the weights change after every batch, so no curtains are kept between batches.
    kept = context.kept if sharing and not training and context.kept is not None else {}
    stamp, earlier = kept.pop("curtains", (None, {}))
    if (resumed := earlier.keys() & scenes.keys()) and stamp == weights_stamp(net):
        for name in resumed:
            scenes[name].readings = earlier[name]

    while behind := [scene for scene in scenes.values() if len(scene.readings) < scene.wanted]:
        maps: Sequence[Uncertainty | None] = [None] * len(behind)
        if net is not None:
            maps = ask_model(net, [scene.cloud() for scene in behind])
        elif guided:
            maps = [_prior(scene) for scene in behind]
        for scene, uncertainty in zip(behind, maps, strict=True):
            scene.readings.append(_next_reading(curtain, scene, uncertainty))

    horizon = curtain.lc_horizon
    unfinished = {
        name: scene.readings for name, scene in scenes.items() if 0 < len(scene.readings) < horizon
    }
    if unfinished and kept is context.kept:
        kept["curtains"] = weights_stamp(net), unfinished
    sensed = []
    for key, sample, scene in zip(keys, samples, scene_of_row, strict=True):
        count = 0 if key.filler else key.step
        points, readings = read_only(scene.cloud(count), np.float32), tuple(scene.readings[:count])
        sensed.append(dataclasses.replace(sample, points=points, readings=readings))
    return sensed


def all_readings(
    curtain: LightCurtain, key: Key, sample: SweptSample, context: FinishContext
) -> Sequence[Reading]:
    """All curtains of the key's scene up to the horizon, whatever the key's own curtain step is."""
    last = key._replace(step=curtain.lc_horizon)
    if rollout_of(curtain, training=True).contiguous:
        last = last._replace(position=key.position + curtain.lc_horizon - key.step)
    return sense(curtain, [last], [sample], context)[0].readings


def _name(curtain: LightCurtain, key: Key, sample: SweptSample, seed: int) -> str:
    """The text that seeds a scene's curtains. Samples with one name get the same random numbers."""
    if key.epoch is None:
        return sample.id  # Evaluation does not depend on the seed.
    contiguous = rollout_of(curtain, training=True).contiguous
    start = key.position - key.step if contiguous else key.position
    return f"{seed}/{key.epoch}/{start}"


def _prior(scene: _Progress) -> Uncertainty:
    curtains = [reading.curtain for reading in scene.readings]
    return prior(scene.cloud(), curtains, scene.sample.depth.camera)


def _next_reading(
    curtain: LightCurtain, scene: _Progress, uncertainty: Uncertainty | None
) -> Reading:
    rng = Draws(0, 0, len(scene.readings)).generator(f"curtain/{scene.name}")
    depth = scene.sample.depth
    placed = policies.place(curtain.lc_policy, uncertainty, curtain.device, depth.camera, rng)
    keep = SparsifyReturn() if curtain.sparsify_return is True else curtain.sparsify_return
    return Reading(uncertainty, placed, curtain.device.sense(depth, placed, keep or None, rng))
