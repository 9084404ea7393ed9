"""The scores of a run's validation or test data, and the prefixes of their names."""

from collections.abc import Sequence
from typing import Any

from densefeed.catalog.base import Catalog
from densefeed.catalog.splits import Split
from densefeed.datamodules.scoring.base import Scorer
from densefeed.datamodules.task import Task
from densefeed.errors import ConfigError
from densefeed.loading.pipeline import Source
from densefeed.metrics import SegmentationScores
from densefeed.metrics.base import Scores


class Scoreboard:
    """Scores for each part of a mixture, and for all parts together if they are scored alike.

    Each curtain step is scored separately.

    Attributes:
        scores: The metrics, by their class and the prefix of their names, such as "kitti/step1/".
            Every rank has the same keys, whichever samples it sees.
        headlines: The figures that a run may report by default, in order of preference. With light
            curtains, they belong to the last curtain step.
    """

    def __init__(self, task: Task, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.scorers = {source.name: task.scorers(source.pipeline) for source in sources}
        if not all(self.scorers.values()):
            raise ConfigError(
                "This task has no scorer. Give the DataModule a task_object whose scorers method"
                " returns one, as docs/extending.md shows."
            )
        self.scores: dict[tuple[str, type], Scores] = {}
        # For each part, scorer and curtain step: the metrics to update, with the id prefix of each.
        self._routes: dict[tuple[str, int, int | None], list[tuple[str, Scores]]] = {}
        shared = set.intersection(*({s.kind() for s in part} for part in self.scorers.values()))
        headlines: dict[tuple[str, type], set[str]] = {}
        for source in sources:
            for number, scorer in enumerate(self.scorers[source.name]):
                kind = type(scorer.new_scores())
                # The prefix "" pools all parts.
                parts = [""] if scorer.kind() in shared else []
                if len(sources) > 1:
                    parts.append(f"{source.name}/")
                groups = [(part, "") for part in parts]
                groups += [(parts[-1] + subset, subset) for subset in scorer.subsets()]
                for step in steps_of(source):
                    keys = [(subset, (part + step_prefix(step), kind)) for part, subset in groups]
                    self._routes[source.name, number, step] = [
                        (subset, self.scores.setdefault(key, scorer.new_scores()))
                        for subset, key in keys
                    ]
                last_key = (parts[0] + step_prefix(steps_of(source)[-1]), kind)
                headlines.setdefault(last_key, set()).add(scorer.headline())
        self.headlines = [
            key[0] + (min(names) if len(names) == 1 else self.scores[key].headline)
            for key, names in headlines.items()
        ]

    def group_by_scene(self, catalog: Catalog, split: Split) -> None:
        """Tell the figures that are means over scenes which scene each sample belongs to."""
        grouped = [s for s in self.scores.values() if isinstance(s, SegmentationScores)]
        if not grouped:
            return
        scenes = {}
        for source in self._sources:
            names = catalog.side(source, split).listing.scored_scenes(source.index)
            for sample_id, scene in zip(source.index.ids(), names, strict=True):
                scenes[source.label(sample_id)] = source.label(scene)
        for scores in grouped:
            scores.scenes = scenes

    def count(
        self,
        source: Source,
        scorer: Scorer,
        step: int | None,
        sample_id: str,
        prediction: Any,
        truth: dict[str, Any],
    ) -> None:
        number = self.scorers[source.name].index(scorer)
        for subset, scores in self._routes[source.name, number, step]:
            if sample_id.startswith(subset):
                scores.update(source.label(sample_id), prediction, **truth)


def steps_of(source: Source) -> Sequence[int | None]:
    return range(source.rollout.length) if source.rollout else [None]


def step_prefix(step: int | None) -> str:
    return "" if step is None else f"step{step}/"
