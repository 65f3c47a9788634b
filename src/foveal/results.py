"""What a model finds in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class _ScoredClasses:
    scores: FloatArray
    class_ids: IntArray
    classes: Sequence[str] = field(repr=False)

    @property
    def labels(self) -> NDArray[np.str_]:
        """The class name of each row."""
        return np.array([self.classes[index] for index in self.class_ids.tolist()], dtype=np.str_)

    def __len__(self) -> int:
        return len(self.scores)

    def _rows(self, count: int | None = None) -> list[dict[str, Any]]:
        pairs = zip(self.class_ids[:count].tolist(), self.scores[:count].tolist(), strict=True)
        return [{"label": self.classes[index], "class_id": index, "score": round(score, 6)} for index, score in pairs]


@dataclass(frozen=True, eq=False)
class Classification(_ScoredClasses):
    """A classifier's result: every class, most probable first.

    Attributes:
        scores: Probabilities, which sum to one.
        class_ids: Indices into `classes`.

    Example:
        >>> found = foveal.Classification(np.array([0.8, 0.2]), np.array([1, 0]), ["cat", "dog"])
        >>> found.labels.tolist()
        ['dog', 'cat']
    """

    boxes: None = None

    def to_dict(self) -> dict[str, Any]:
        """The best five, as `foveal predict --json` prints them."""
        return {"top": self._rows(5)}


@dataclass(frozen=True, eq=False)
class Detections(_ScoredClasses):
    """A detector's result: objects, best first. It is indexed as its arrays are.

    Attributes:
        scores: Confidences, from 0 to 1.
        class_ids: Indices into `classes`.
        boxes: x1, y1, x2, y2 in pixels of the upright image, shape (N, 4).
        truncated: More objects were found than `max_detections` allows.

    Example:
        >>> found = foveal.load("foveal-n")("photo.jpg")
        >>> found[found.scores > 0.5].labels.tolist()
        ['cat']
    """

    boxes: FloatArray
    truncated: bool = False

    def __getitem__(self, rows: int | slice | BoolArray | IntArray) -> Detections:
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return Detections(self.scores[chosen], self.class_ids[chosen], self.classes, self.boxes[chosen], self.truncated)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal predict --json` prints them."""
        corners = self.boxes.astype(float).round(2).tolist()
        rows = [{**row, "box": box} for row, box in zip(self._rows(), corners, strict=True)]
        return {"detections": rows, "truncated": True} if self.truncated else {"detections": rows}


Result = Classification | Detections
