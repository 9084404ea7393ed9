"""What one view of a sample will be. Each task's plan extends this, and its steps write to it."""

from typing import Any, Self, TypeAlias

from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Draws

Params: TypeAlias = dict[str, Any]


class Plan:
    """The only source of a view's pixels or points and of its labels.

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
        """The plan of another training sample of the same dataset, which `rng` chooses.

        It has been through the steps before this one, with draws of its own. Return it from `draw`
        among the step's parameters, and a replay names it.
        """
        if not (self.draws and self.draws.partner):
            raise ConfigError("A step can take a partner only in training, and in a DataModule.")
        partner: Self = self.draws.partner(self.draws, rng)
        self.partners += (partner,)
        return partner

    def bake(self) -> None:
        """Carry out what is planned so far, so that later steps start from its result."""
