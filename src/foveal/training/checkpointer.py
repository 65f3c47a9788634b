"""What a run writes, and when: its checkpoint, its best model, its metrics and its figures."""

import copy
import time
from collections.abc import Callable

from msgspec.structs import replace
from torch import nn

from foveal import distributed
from foveal.card import Decoding
from foveal.errors import FovealError
from foveal.evaluation.report import write_report
from foveal.evaluation.scores import Scores, at_thresholds
from foveal.evaluation.suspects import find_suspects
from foveal.evaluation.voc import with_best_thresholds
from foveal.files import CHECKPOINT_FILE, MODEL_FILE, REPORT_FILE
from foveal.progress import log
from foveal.training import figures
from foveal.training.checkpoint import Checkpoint, save_checkpoint
from foveal.training.config import HistoryRow, RunState
from foveal.training.run_folder import RunFolder
from foveal.training.trainer import Trainer
from foveal.weights.model_file import read_model_file
from foveal.weights.networks import save_network, stored_tensors
from foveal.weights.portable import PortableGraph

CHECKPOINT_SECONDS = 30


class Checkpointer:
    """Every process calls it alike, and only the first writes."""

    def __init__(self, folder: RunFolder, state: RunState, trainer: Trainer, graph: PortableGraph | None) -> None:
        self.folder, self._state, self._trainer, self._graph = folder, state, trainer, graph
        self._saved_at = time.monotonic()
        self._reported: set[str] = set()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at > CHECKPOINT_SECONDS

    def save_checkpoint(self) -> None:
        if distributed.rank() == 0:
            save_checkpoint(Checkpoint(self._state, self._trainer.state_dict()), self.folder.file(CHECKPOINT_FILE))
        self._saved_at = time.monotonic()

    def save_model(self, scores: Scores | None = None, row: HistoryRow | None = None) -> None:
        """Write the EMA as the run's model. With its scores, a detector's card gets the thresholds of the best F1."""
        card = self._state.config.card
        if scores:
            card = replace(card, training=card.training | {"validation": row})
            card = replace(card, decoding=self._decoding(scores))
        if distributed.rank() == 0:
            save_network(self._trainer.ema.module, card, self.folder.file(MODEL_FILE), self._graph)

    def with_precision_and_recall(self, scores: Scores) -> Scores:
        """At the thresholds that a model with these scores is saved with."""
        card = self._state.config.card
        return at_thresholds(
            scores, dict(zip(card.classes, self._decoding(scores).thresholds(card.classes), strict=True))
        )

    def _decoding(self, scores: Scores) -> Decoding:
        card = self._state.config.card
        return (
            with_best_thresholds(card.decoding, scores.curves) if card.task == "detect" else card.decoding.with_conf(0)
        )

    def load_model(self) -> nn.Module:
        """The network in the run's model file."""
        file = distributed.on_rank_zero(lambda: read_model_file(self.folder.file(MODEL_FILE)))
        network = copy.deepcopy(self._trainer.ema.module)
        network.load_state_dict(stored_tensors(file))
        return network

    def save_metrics(self) -> None:
        self._try(lambda: figures.save_metrics(self.folder.file, self._state.history))

    def save_figures(self, best_scores: Scores) -> None:
        levels = self._state.config.card.preprocessing.levels
        self._try(lambda: figures.save_figures(self.folder.file, self._state.history, best_scores, levels))
        name, path = self.folder.path.absolute().name, self.folder.file(REPORT_FILE)
        title = f"{name} on {self._state.config.card.training.get('data')}"
        scores = self.with_precision_and_recall(best_scores)
        scores.suspects = find_suspects(scores.samples, scores.results, scores.true_class_ids, scores.per_class)
        self._try(lambda: write_report(path, title, scores, self._state.config.card))

    def _try(self, write: Callable[[], None]) -> None:
        """A report that cannot be written, as when Excel has it open, does not end the run."""
        try:
            if distributed.rank() == 0:
                write()
        except FovealError as error:
            if str(error) not in self._reported:
                self._reported.add(str(error))
                log(f"{error} Training goes on without it.")
