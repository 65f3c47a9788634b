"""How far a run has come through its epochs or its minutes."""

import math
import statistics
import time
from collections import deque

from foveal.training.config import RunState
from foveal.training.validator import Validator

VALIDATION_COST = 0.3
FIGURES_SECONDS = 4
"""Kept back from `minutes` for the last files."""


class Budget:
    """Turns steps and time into a progress from 0 to 1. Time is kept back for the last validation and figures.

    Args:
        started: The `time.monotonic()` at which this process took up the run.
    """

    def __init__(self, state: RunState, steps_per_epoch: int, validator: Validator, started: float) -> None:
        self._state, self._validator = state, validator
        self._total_steps = state.config.epochs and state.config.epochs * steps_per_epoch
        self._origin = started - state.seconds
        self._recent_steps: deque[float] = deque(maxlen=15)
        self.step_seconds = 0.0

    @property
    def validation_steps(self) -> float:
        """How many steps take as long as a validation. Scoring a pixel costs about a third of learning from it."""
        config = self._state.config
        width, height = size = config.card.preprocessing.size
        pixels_per_step = config.batch_size * math.prod(min(side, config.crop or side) for side in size)
        return VALIDATION_COST * len(self._validator.samples) * width * height / pixels_per_step

    def elapsed(self) -> float:
        """The run's seconds, over all restarts."""
        return time.monotonic() - self._origin

    def record_step(self, seconds: float) -> None:
        self._recent_steps.append(seconds)
        if len(self._recent_steps) > 2:  # the first ones prepare kernels and fill caches
            self.step_seconds = statistics.median(self._recent_steps)

    def progress(self, step: int) -> float:
        config = self._state.config
        by_steps = step / self._total_steps if self._total_steps else 0
        if config.minutes is None:
            return by_steps
        reserve = FIGURES_SECONDS + 1.2 * self._validator.seconds + self.step_seconds
        start = self._state.first_step_at = self._state.first_step_at or self.elapsed()
        end = 60 * config.minutes - reserve
        return max(by_steps, (self.elapsed() - start) / (end - start) if end > start else 1)
