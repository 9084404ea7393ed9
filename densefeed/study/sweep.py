"""The Hydra callback that writes a sweep's report when the sweep ends."""

from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from densefeed.study.folder import finished
from densefeed.study.report.page import publish
from densefeed.study.report.results import Results


class SweepReport(Callback):
    problem: ClassVar[str | None] = None
    """Why the sweep failed, if it did. A Hydra callback cannot fail a run, so `main` reads this."""

    folder: ClassVar[Path | None] = None
    swept: ClassVar[list[str]] = []
    asked: ClassVar[set[Path]] = set()
    """The folders of this command's jobs. The report covers those of earlier commands too."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepReport.folder, SweepReport.asked = Path(config.hydra.sweep.dir), set()
        hydra: Any = OmegaConf.to_container(config.hydra)
        listed = [f"{key}={value}" for key, value in (hydra["sweeper"].get("params") or {}).items()]
        overrides = OverridesParser.create().parse_overrides(listed + hydra["overrides"]["task"])
        SweepReport.swept = [o.get_key_element() for o in overrides if o.is_sweep_override()]

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        self.write()

    @classmethod
    def write(cls) -> None:
        """Report on the jobs so far."""
        if not (folder := cls.folder):
            return
        SweepReport.problem = "The sweep's report could not be written."
        results = Results(folder, swept=cls.swept)
        publish(results, folder)
        SweepReport.problem = next(iter(results.problems), None)
        if failed := sum(not finished(job) for job in cls.asked):
            SweepReport.problem = f"{failed} of {len(cls.asked)} jobs failed."
