"""Which scores a run's validation data has, and the names that they go by."""

from collections.abc import Sequence
from typing import Any

from densefeed.datamodules.scoring.base import Scorer
from densefeed.datamodules.task import Task
from densefeed.errors import ConfigError
from densefeed.loading.pipeline import Source
from densefeed.metrics.scores import Scores


class Scoreboard:
    """Scores for each part of a mixture, and for all parts together if they are scored alike.

    Each step of light curtains is scored by itself.

    Attributes:
        scores: By the prefix of their figures' names, such as "kitti/step1/", and their class.
            They are the same on every rank, whatever samples it sees.
        headlines: The names of the figures that a run may report by default. It takes the first
            that it has. Of light curtains, only the last step is among them.
    """

    def __init__(self, task: Task, sources: Sequence[Source]) -> None:
        self.scorers = {source.name: task.scorers(source.pipeline) for source in sources}
        if not all(self.scorers.values()):
            raise ConfigError("Only flow, segmentation and LiDAR have scores at the source.")
        self.scores: dict[tuple[str, type], Scores] = {}
        self._routes: dict[tuple[str, int, int | None], list[tuple[str, Scores]]] = {}
        shared = set.intersection(*({s.kind() for s in own} for own in self.scorers.values()))
        headlines: dict[tuple[str, type], set[str]] = {}
        for source in sources:
            for number, scorer in enumerate(self.scorers[source.name]):
                kind = type(scorer.new_scores())
                parts = [""] if scorer.kind() in shared else []
                if len(sources) > 1:
                    parts.append(f"{source.name}/")
                places = [(part, "") for part in parts]
                places += [(parts[-1] + subset, subset) for subset in scorer.subsets()]
                for step in steps_of(source):
                    keys = [(subset, (part + step_prefix(step), kind)) for part, subset in places]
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
