"""The plan for one augmented view of a sample. Each task subclasses it, and steps edit it."""

from typing import Any, Self, TypeAlias

from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Draws

Params: TypeAlias = dict[str, Any]


class Plan:
    """Records what the steps have chosen. The view's data and labels are rendered from it.

    Attributes:
        params: The steps that have taken place, with the values that they drew.
        draws: The view's randomness; None in validation and test.
        chain: The `Chain` of steps that is writing to the plan.
        partners: The plans that `partner` has given.
    """

    params: dict[str, Params]
    draws: Draws | None = None
    chain: Any = None
    partners: tuple[Self, ...] = ()

    @property
    def id(self) -> str:
        """The training sample's id, as batches give it."""
        return self.draws.sample_id if self.draws else ""

    @property
    def view_index(self) -> int:
        """Which of a sample's `num_augments` views this is, from 0."""
        return self.draws.view if self.draws else 0

    def partner(self, rng: Generator) -> Self:
        """Return the plan of another training sample of the same dataset, chosen by `rng`.

        The partner has been through the earlier steps, with draws of its own. If `draw` returns it
        among the step's parameters, a replay shows its id.
        """
        if not (self.draws and self.draws.partner):
            raise ConfigError("A step can take a partner only in training, and in a DataModule.")
        partner: Self = self.draws.partner(self.draws, rng)
        self.partners += (partner,)
        return partner

    def bake(self) -> None:
        """Carry out what is planned so far, so that later steps start from its result."""
