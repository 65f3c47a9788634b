"""Learning rate schedules. Each gives the fraction of the peak rate, from a run's progress (0 to 1) and its step."""

import math
from collections.abc import Callable
from dataclasses import dataclass

LrSchedule = Callable[[float, int], float]


def warmup_linear_decay(progress: float, step: int) -> float:
    """Warm-up for 3% of the run, a plateau, then a linear decay over the last 70%.

    The rate also falls with the steps taken, since what suits a run of minutes makes one of hours forget.
    """
    warmup, decay = 0.05 + progress / 0.03, 0.02 + (1 - progress) / 0.7
    return min(warmup, 1, decay) / math.sqrt(1 + step / 1000)


@dataclass(frozen=True)
class MultiStep:
    """A paper's schedule: the rate falls tenfold at each milestone. A shorter run shrinks all of it.

    Attributes:
        epochs, milestones, warmup_epochs: In the paper's own epochs.
        warmup_start: The fraction of the peak rate that the linear warm-up starts from.
    """

    epochs: int
    milestones: tuple[int, ...]
    warmup_epochs: int = 0
    warmup_start: float = 0

    def __call__(self, progress: float, step: int) -> float:
        epoch = progress * self.epochs
        if epoch < self.warmup_epochs:
            return self.warmup_start + (1 - self.warmup_start) * epoch / self.warmup_epochs
        return float(0.1 ** sum(epoch >= milestone for milestone in self.milestones))
