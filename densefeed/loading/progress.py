"""How far training has come through the data."""

from dataclasses import dataclass


@dataclass
class Progress:
    """The epoch, and the samples that all ranks together have been handed from it.

    Attributes:
        resuming: Whether the next iterator carries on from here, as after a restore.
    """

    epoch: int = 0
    consumed: int = 0
    resuming: bool = False

    def begin(self, epoch_length: int) -> None:
        """Move to where a new iterator starts."""
        if self.consumed and not (self.resuming and self.consumed < epoch_length):
            self.epoch, self.consumed = self.epoch + 1, 0
        self.resuming = False
