"""The training loop: steps, validation and checkpoints, fitted into the epochs or the minutes."""

import math
import time
from contextlib import closing

from foveal import distributed
from foveal.caller import option
from foveal.errors import FovealError
from foveal.evaluation.scores import Scores
from foveal.files import MODEL_FILE
from foveal.progress import log, progress_bar
from foveal.seeding import seeded
from foveal.training.budget import Budget
from foveal.training.checkpointer import Checkpointer
from foveal.training.config import HistoryRow, RunState
from foveal.training.data_loader import Batch, DataLoader
from foveal.training.figures import METRIC_LABELS, describe_epoch
from foveal.training.interrupts import deferred_interrupt
from foveal.training.trainer import Trainer
from foveal.training.validator import Validator

MAX_VALIDATION_SHARE = 0.035
"""Of the time."""
NOISE_OF_ONE_IMAGE = 0.2
MAX_SKIPPED_STEPS = 20
"""So many steps in a row with a non-finite loss end a run."""


class TrainingLoop:
    """Takes a run from its state to its end. Its time counts from `started`, a reading of `time.monotonic()`."""

    def __init__(
        self,
        state: RunState,
        loader: DataLoader,
        trainer: Trainer,
        validator: Validator,
        checkpointer: Checkpointer,
        started: float,
    ) -> None:
        self.state, self.loader, self.trainer = state, loader, trainer
        self.validator, self.checkpointer = validator, checkpointer
        self.steps_per_epoch = math.ceil(len(loader.samples) / loader.batch_size)
        self.budget = Budget(state, self.steps_per_epoch, validator, started)
        affordable = math.ceil(self.budget.validation_steps / MAX_VALIDATION_SHARE / self.steps_per_epoch)
        self.validation_interval = min(affordable, max(1, (state.config.epochs or 5 * affordable) // 5))
        self._best_scores: Scores | None = None
        self._skipped_steps = 0

    def run(self, *, validate_first: bool) -> None:
        """Train to the end, or to Ctrl-C. Either way the run's folder is left with a model.

        Args:
            validate_first: Score the initial model too, so that it is kept if training only makes it worse.
        """
        self._save_checkpoint()
        if validate_first:
            self._end_epoch(validate=True)
            self._save_checkpoint()
        elif self.state.config.minutes:
            self.validator.rehearse(self.trainer.ema.module)
        self._train()
        if not self._is_validated():  # a run may be stopped between its last validation and its end
            self._end_epoch(validate=True)
        self._replace_old_run()
        best_scores = self._best_scores or self.validator(self.checkpointer.load_model())  # from before a restart
        self.checkpointer.save_figures(best_scores)
        if self.state.best and not self.state.best["step"]:
            log("Training did not improve on the initial model, so that one is kept.")
        self.state.finished = True
        self._save_checkpoint()

    def _train(self) -> None:
        state = self.state
        with (
            closing(self.loader.prefetch(state.step, self.budget.progress)) as batches,
            deferred_interrupt() as interrupted,
            progress_bar("Training", 1000) as show_progress,
        ):
            while True:
                progress, is_due, is_interrupted = self._agree(interrupted.is_set())
                if is_interrupted:
                    self._stop_early()
                if progress >= 1 and state.step:
                    return
                epoch, step_in_epoch = divmod(state.step, self.steps_per_epoch)
                validate = state.step > 0 and step_in_epoch == 0 and epoch % self.validation_interval == 0
                if state.losses and step_in_epoch == 0:
                    self._end_epoch(validate=validate)
                if is_due or (validate and state.config.epochs):
                    self._save_checkpoint()
                started = time.monotonic()
                self._step(next(batches), min(progress, 1))
                self.budget.record_step(time.monotonic() - started)
                show_progress(1000 * progress, f"epoch {state.step / self.steps_per_epoch:.1f}")

    def _agree(self, is_interrupted: bool) -> tuple[float, bool, bool]:
        """The progress, whether a checkpoint is due, and whether any process is interrupted.

        Every process must take the same decisions, so all go by the first one's clock.
        """
        own = self.budget.progress(self.state.step), self.checkpointer.is_due(), is_interrupted
        reports = distributed.all_gather(own)
        progress, is_due, _ = reports[0]
        return progress, is_due, any(interrupted for _, _, interrupted in reports)

    def _step(self, batch: Batch, progress: float) -> None:
        state = self.state
        with seeded(hash((state.config.seed, state.step, distributed.rank())), self.trainer.device):  # for dropout
            loss = self.trainer.train_step(batch, state.step, progress)
        state.step += 1
        if loss is not None:
            state.losses.append(loss)
            self._skipped_steps = 0
            return
        names = ", ".join(file for files in distributed.all_gather(batch.files) for file in files)
        log(f"Step {state.step} is skipped, since its loss is not finite. Its images: {names}")
        self._skipped_steps += 1
        if self._skipped_steps >= MAX_SKIPPED_STEPS:
            raise self._diverged(f"the loss was not finite {MAX_SKIPPED_STEPS} times in a row")

    def _end_epoch(self, *, validate: bool) -> None:
        state = self.state
        loss = round(sum(state.losses) / len(state.losses), 5) if state.losses else None
        row: HistoryRow = {"epoch": round(state.step / self.steps_per_epoch, 2), "step": state.step, "loss": loss}
        if validate:
            row |= self._validate(row)
        state.losses = []
        state.history.append(row | {"seconds": round(self.budget.elapsed(), 1)})
        if validate or self.budget.step_seconds * self.steps_per_epoch > 10:
            log(describe_epoch(state.history[-1]))
        self.checkpointer.save_metrics()

    def _validate(self, row: HistoryRow) -> HistoryRow:
        """Score the EMA, and save it unless an earlier one was clearly better. Returns its scores."""
        if self._skipped_steps > 1 and (self.state.best is None or self.checkpointer.folder.is_staged):
            raise self._diverged("the loss is not finite")
        self.trainer.synchronise_ema()
        scores = self.validator(self.trainer.ema.module)
        metrics = {name: value and round(value, 5) for name, value in scores.metrics.items() if name in METRIC_LABELS}
        best = self.state.best
        # A few images cannot rank close models, and then the later is the better bet. The initial one has to be beaten.
        margin = NOISE_OF_ONE_IMAGE / math.sqrt(len(scores.samples)) if best and best["step"] else 0
        if best is None or scores.fitness >= best["headline"] - margin:
            self.checkpointer.save_model(scores, row | metrics)
            extras = {
                "headline": max(scores.fitness, best["headline"] if best else 0),
                "images": len(scores.samples),
                "interval": list(scores.interval),
            }
            per_class = self.checkpointer.with_precision_and_recall(scores).per_class
            self.state.best, self._best_scores = row | metrics | extras | {"per_class": per_class}, scores
        return metrics

    def _stop_early(self) -> None:
        """Leave the run as a resumed one needs it, and a model if there is none yet."""
        folder = self.checkpointer.folder
        if self.state.best is None:
            self.checkpointer.save_model()
        elif self.state.best["step"]:
            self._replace_old_run()
        self._save_checkpoint()
        if folder.is_staged:
            log(f"Stopped. {folder.path} still holds the earlier run; go on with {option('resume', True)}.")
        else:
            log(f"Stopped. The model so far is {folder.file(MODEL_FILE)}; go on with {option('resume', True)}.")
        raise KeyboardInterrupt

    def _is_validated(self) -> bool:
        """Whether the present weights have been scored."""
        last_row = self.state.history[-1] if self.state.history and self.state.best else {}
        return last_row.get("step") == self.state.step and not METRIC_LABELS.keys().isdisjoint(last_row)

    def _replace_old_run(self) -> None:
        if self.checkpointer.folder.is_staged:
            self._save_checkpoint()
            self.checkpointer.folder.replace_old_run()
        self.checkpointer.save_metrics()

    def _save_checkpoint(self) -> None:
        self.state.seconds = self.budget.elapsed()
        self.checkpointer.save_checkpoint()

    def _diverged(self, reason: str) -> FovealError:
        return FovealError(f"{self.checkpointer.folder.path}: {reason}. Try a lower {option('lr')}.")
