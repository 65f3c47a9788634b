"""The training loop: steps, validation and checkpoints, fitted into the epochs or the minutes."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from foveal import parallel
from foveal.card import Card
from foveal.data.listing import RUN_MARK
from foveal.data.sample import Dataset, Sample
from foveal.errors import FovealError
from foveal.evaluation.scores import Scores, score
from foveal.evaluation.voc import best_threshold
from foveal.models.locate import MODEL_FILE
from foveal.models.store import open_model, save_model
from foveal.progress import bar, say
from foveal.runtime.model import Model
from foveal.runtime.torch_engine import Torch
from foveal.training import checkpoint, report
from foveal.training.batches import Stream
from foveal.training.checkpoint import Run
from foveal.training.learner import Learner

CHECKPOINT_SECONDS = 30
REPORT_SECONDS = 3
"""Kept back from `--minutes` for the last files."""
PATIENCE = 20
"""So many steps in a row with a non-finite loss end a run."""


class Loop:
    """One sitting of a run. Its time counts from `started`, a reading of `time.monotonic()`."""

    def __init__(
        self,
        run: Run,
        learner: Learner,
        dataset: Dataset,
        train: Sequence[Sample],
        val: Sequence[Sample],
        out: Path,
        started: float,
    ) -> None:
        self.run, self.plan, self.learner, self.dataset, self.val, self.out = run, run.plan, learner, dataset, val, out
        detail = 2 * math.prod(self.plan.card.preprocessing.size)
        self.stream = Stream(train, learner.recipe.augment, batch=self.plan.batch, seed=self.plan.seed, detail=detail)
        self.epoch_steps = math.ceil(len(train) / self.plan.batch)
        # Scoring an image costs about a third of learning from it, so this keeps validation to a few per cent.
        self.interval = min(math.ceil(12 * len(val) / len(train)), max(1, (self.plan.epochs or 100) // 5))
        self.origin = started - run.seconds
        self.validation_seconds: float | None = None
        self.step_seconds = 0.0
        self.best_scores: Scores | None = None

    def __call__(self) -> None:
        """Train to the end, or to Ctrl-C. Either way the run's folder is left with a model."""
        run, failures, saved = self.run, 0, time.monotonic()
        self._save()
        with _deferred_interrupt() as interrupt, bar("Training", 1000) as show:
            while True:
                # Every process must take the same decisions, so all go by the first one's clock.
                news = parallel.gather(
                    (self._progress(), time.monotonic() - saved > CHECKPOINT_SECONDS, interrupt.is_set())
                )
                (progress, overdue, _), stopping = news[0], any(stop for _, _, stop in news)
                if (progress >= 1 and run.step) or stopping:
                    break
                if run.losses and run.step % self.epoch_steps == 0:
                    self._close_epoch(validate=run.step // self.epoch_steps % self.interval == 0)
                if overdue or (self.plan.epochs and run.step and run.step % (self.epoch_steps * self.interval) == 0):
                    self._save()
                    saved = time.monotonic()
                failures = 0 if self._step(min(progress, 1)) else failures + 1
                if failures >= PATIENCE:
                    raise FovealError(
                        f"{self.out}: the loss was not finite {PATIENCE} times in a row. Try a lower --lr."
                    )
                show(1000 * progress, f"epoch {run.step / self.epoch_steps:.1f}")
            if stopping:
                self._stop_early()
        self._close_epoch(validate=True)
        if self.best_scores is None:  # the best model is from an earlier sitting
            self.best_scores = self._validate(parallel.from_first(lambda: open_model(self.out / MODEL_FILE)[0]))
        if parallel.rank() == 0:
            report.save_figures(self.out, run.history, self.best_scores)
        run.finished = True
        self._save()

    def _progress(self) -> float:
        by_steps = self.run.step / (self.plan.epochs * self.epoch_steps) if self.plan.epochs else 0
        if self.plan.minutes is None:
            return by_steps
        guess = 0.6 * self.step_seconds * len(self.val) / self.plan.batch + 1
        budget = 60 * self.plan.minutes - REPORT_SECONDS - 1.2 * (self.validation_seconds or guess) - self.step_seconds
        first = self.run.first_step_at = self.run.first_step_at or time.monotonic() - self.origin
        return max(by_steps, (time.monotonic() - self.origin - first) / (budget - first) if budget > first else 1)

    def _step(self, progress: float) -> bool:
        run, began = self.run, time.monotonic()
        size = self.learner.recipe.size(self.plan.card.preprocessing.size, progress)
        batch = self.stream.make(run.step, size, progress, self.learner.device)
        torch.manual_seed(hash((self.plan.seed, run.step, parallel.rank())))  # for dropout
        loss = self.learner.step(batch, run.step, progress)
        run.step += 1
        self.step_seconds += (time.monotonic() - began - self.step_seconds) / min(run.step, 10)
        if loss is None:
            names = ", ".join(file for files in parallel.gather(batch.files) for file in files)
            say(f"Step {run.step} is skipped, since its loss is not finite. Its images: {names}")
            return False
        run.losses.append(loss)
        return True

    def _close_epoch(self, *, validate: bool) -> None:
        run = self.run
        loss = round(sum(run.losses) / len(run.losses), 5) if run.losses else None
        row: dict[str, Any] = {"epoch": round(run.step / self.epoch_steps, 2), "step": run.step, "loss": loss}
        if validate:
            self.learner.agree()
            scores = self._validate(self.learner.average)
            row |= {name: value and round(value, 5) for name, value in scores.metrics.items() if name in report.METRICS}
            if run.best is None or scores.headline >= run.best["headline"]:
                run.best, self.best_scores = {**row, "headline": scores.headline}, scores
                self._save_model(self._card(scores, row))
        run.losses = []
        run.history.append(row | {"seconds": round(time.monotonic() - self.origin, 1)})
        if validate or self.step_seconds * self.epoch_steps > 10:
            say(report.describe(run.history[-1]))
        if parallel.rank() == 0:
            report.save_metrics(self.out, run.history)

    def _validate(self, network: nn.Module) -> Scores:
        began, card = time.monotonic(), self.plan.card
        model = Model(card, Torch(network, card, mixed=True), replace(card.decoding, conf=card.decoding.scoring_conf))
        scores = score(model, self.dataset, self.val)
        self.validation_seconds = time.monotonic() - began
        return scores

    def _card(self, scores: Scores, row: dict[str, Any]) -> Card:
        card, threshold = self.plan.card, best_threshold(list(scores.curves.values()))
        decoding = replace(card.decoding, conf=round(max(0.05, threshold), 3)) if threshold else card.decoding
        return replace(card, decoding=decoding, training=card.training | {"validation": row})

    def _stop_early(self) -> None:
        """Leave the run as a resumed one needs it, and a model if there is none yet."""
        if self.run.best is None:
            self._save_model(self.plan.card)
        self._save()
        say(f"Stopped. The model so far is {self.out / MODEL_FILE}; go on with --resume.")
        raise KeyboardInterrupt

    def _save_model(self, card: Card) -> None:
        if parallel.rank() == 0:
            save_model(self.learner.average, card, self.out / MODEL_FILE)

    def _save(self) -> None:
        self.run.seconds = time.monotonic() - self.origin
        if parallel.rank() == 0:
            checkpoint.save(self.out / RUN_MARK, self.run, self.learner.state())


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Note Ctrl-C or a request to terminate, so that the step can end first. A second one acts at once."""
    asked = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def note(_number: int, _frame: object) -> None:
        if asked.is_set() and parallel.world_size() == 1:  # torchrun repeats the terminal's signal
            raise KeyboardInterrupt
        asked.set()

    before = {number: signal.signal(number, note) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
