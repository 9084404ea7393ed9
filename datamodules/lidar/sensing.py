"""Active sensing in the loader: workers read a scene, and its curtains wait for the model."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from densefeed.errors import warn
from densefeed.loading.order import Key, Rollout
from densefeed.loading.pipeline import FinishContext
from densefeed.samples import Array, Draws, LidarSample, read_only
from densefeed.transforms.lidar.curtain import LightCurtain, SparsifyReturn, model_maps, policies
from densefeed.transforms.lidar.curtain.depth import DepthImage
from densefeed.transforms.lidar.curtain.uncertainty import Uncertainty, prior

NO_MODEL = "There is no model, so curtains follow a simple prior that is updated from the returns."


class Look(NamedTuple):
    """One curtain: what guided it, if anything; its float64 [W] depths; its [N,4] returns."""

    unsure: Uncertainty | None
    curtain: Array
    returns: Array


@dataclass(slots=True, kw_only=True)
class SweptSample(LidarSample):
    """`points` are the first sweep's, and then the returns of each of the `looks` at `depth`."""

    depth: DepthImage
    looks: tuple[Look, ...] = ()


def first_sweep(sample: LidarSample, depth: DepthImage, beams: int) -> SweptSample:
    """A scene as a LiDAR with few beams sees it."""
    values = {f.name: getattr(sample, f.name) for f in dataclasses.fields(sample)}
    values["points"] = read_only(depth.lidar(beams), np.float32)
    return SweptSample(**values, depth=depth)


def rollout_of(curtain: LightCurtain, training: bool) -> Rollout:
    contiguous = not training if curtain.contiguous is None else curtain.contiguous
    return Rollout(curtain.lc_horizon + 1, contiguous)


def follows_model(curtain: LightCurtain) -> bool:
    return curtain.lc_policy in policies.GUIDED and curtain.lc_horizon > 0


@dataclass
class _Track:
    """The curtains of one scene, for the items that share them. `name` seeds their chance."""

    name: str
    sample: SweptSample
    looks: list[Look] = field(default_factory=list)
    wanted: int = 0

    def cloud(self, steps: int | None = None) -> Array:
        return np.concatenate([self.sample.points, *(look.returns for look in self.looks[:steps])])


def sense(
    curtain: LightCurtain,
    keys: Sequence[Key],
    samples: Sequence[SweptSample],
    context: FinishContext,
) -> list[SweptSample]:
    """Each sample after `key.step` curtains. The model sees all that need one more at once."""
    training = keys[0].epoch is not None
    sharing = not training if curtain.use_cache is None else curtain.use_cache
    guided = follows_model(curtain)
    net = model_maps.unwrapped(context.model) if guided and context.model is not None else None
    if guided and net is None and context.kept is not None:
        warn(f"{NO_MODEL} Give a Trainer the DataModule itself, or set dm.curtain.net.")

    tracks: dict[str | int, _Track] = {}
    followed = []
    for row, (key, sample) in enumerate(zip(keys, samples, strict=True)):
        name = _name(curtain, key, sample, context.seed)
        track = tracks.setdefault(name if sharing else row, _Track(name, sample))
        track.wanted = max(track.wanted, 0 if key.filler else key.step)
        followed.append(track)

    # In training the weights change after every batch, so there nothing is kept.
    kept = context.kept if sharing and not training and context.kept is not None else {}
    stamp, earlier = kept.pop("curtains", (None, {}))
    if (resumed := earlier.keys() & tracks.keys()) and stamp == model_maps.weights_stamp(net):
        for name in resumed:
            tracks[name].looks = earlier[name]

    while behind := [track for track in tracks.values() if len(track.looks) < track.wanted]:
        maps: Sequence[Uncertainty | None] = [None] * len(behind)
        if net is not None:
            maps = model_maps.ask(net, [track.cloud() for track in behind])
        elif guided:
            maps = [_prior(track) for track in behind]
        for track, unsure in zip(behind, maps, strict=True):
            track.looks.append(_look(curtain, track, unsure))

    unfinished = {n: t.looks for n, t in tracks.items() if 0 < len(t.looks) < curtain.lc_horizon}
    if unfinished and kept is context.kept:
        kept["curtains"] = model_maps.weights_stamp(net), unfinished
    steps = [0 if key.filler else key.step for key in keys]
    return [
        dataclasses.replace(
            sample, points=read_only(track.cloud(step), np.float32), looks=tuple(track.looks[:step])
        )
        for sample, track, step in zip(samples, followed, steps, strict=True)
    ]


def all_looks(
    curtain: LightCurtain, key: Key, sample: SweptSample, context: FinishContext
) -> Sequence[Look]:
    """The curtains of the key's scene up to the horizon, whichever step the key stands for."""
    ahead = (curtain.lc_horizon - key.step) * rollout_of(curtain, training=True).contiguous
    last = key._replace(step=curtain.lc_horizon, position=key.position + ahead)
    return sense(curtain, [last], [sample], context)[0].looks


def _name(curtain: LightCurtain, key: Key, sample: SweptSample, seed: int) -> str:
    if key.epoch is None:
        return sample.id  # evaluation is the same whatever the seed
    start = key.position - key.step * rollout_of(curtain, training=True).contiguous
    return f"{seed}/{key.epoch}/{start}"


def _prior(track: _Track) -> Uncertainty:
    return prior(track.cloud(), [look.curtain for look in track.looks], track.sample.depth.camera)


def _look(curtain: LightCurtain, track: _Track, unsure: Uncertainty | None) -> Look:
    rng = Draws(0, 0, len(track.looks)).generator(f"curtain/{track.name}")
    depth, keep = track.sample.depth, curtain.sparsify_return
    placed = policies.place(curtain.lc_policy, unsure, curtain.device, depth.camera, rng)
    keep = SparsifyReturn() if keep is True else keep
    return Look(unsure, placed, curtain.device.sense(depth, placed, keep or None, rng))
