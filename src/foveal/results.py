"""What a model finds in one image."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.notebook import as_html

_CORNERS = ("x1", "y1", "x2", "y2")


@dataclass(frozen=True, eq=False)
class _ScoredClasses:
    """`picture` draws a result on its image for a notebook, as a base64 JPEG, if the caller still has the image."""

    scores: FloatArray
    class_ids: IntArray
    classes: Sequence[str] = field(repr=False)
    picture: Callable[[Any], str | None] | None = field(default=None, repr=False, kw_only=True)

    @property
    def labels(self) -> NDArray[np.str_]:
        """The class name of each row."""
        return np.array([self.classes[index] for index in self.class_ids.tolist()], dtype=np.str_)

    def __len__(self) -> int:
        return len(self.scores)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"picture": None}

    def _repr_html_(self) -> str:
        return as_html(self._table(), self.picture and self.picture(self))

    def to_pandas(self) -> Any:
        """A `DataFrame` with a row for each class or detection. It needs pandas."""
        return importlib.import_module("pandas").DataFrame(self._table(), columns=self._columns())

    def _columns(self) -> list[str]:
        return ["label", "class_id", "score"]

    def _table(self) -> list[dict[str, Any]]:
        return self._rows()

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
        track_ids: When tracking, each object's id, which it keeps from frame to frame.

    Example:
        >>> found = foveal.load("foveal-n")("photo.jpg")
        >>> found[found.scores > 0.5].labels.tolist()
        ['cat']
    """

    boxes: FloatArray
    truncated: bool = False
    track_ids: IntArray | None = None

    def __getitem__(self, rows: int | slice | BoolArray | IntArray) -> Detections:
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        columns = {"scores": self.scores, "class_ids": self.class_ids, "boxes": self.boxes, "track_ids": self.track_ids}
        parts: dict[str, Any] = {name: column[chosen] for name, column in columns.items() if column is not None}
        return replace(self, **parts)

    def to_dict(self) -> dict[str, Any]:
        """As `foveal predict --json` prints them."""
        corners = self.boxes.astype(float).round(2).tolist()
        rows = [{**row, "box": box} for row, box in zip(self._rows(), corners, strict=True)]
        if self.track_ids is not None:
            rows = [row | {"track_id": own} for row, own in zip(rows, self.track_ids.tolist(), strict=True)]
        return {"detections": rows, "truncated": True} if self.truncated else {"detections": rows}

    def to_supervision(self) -> Any:
        """As supervision's `Detections`. It needs that library."""
        return importlib.import_module("supervision").Detections(
            xyxy=self.boxes,
            confidence=self.scores,
            class_id=self.class_ids,
            tracker_id=self.track_ids,
            data={"class_name": self.labels},
        )

    def _columns(self) -> list[str]:
        return [*super()._columns(), *["track_id"] * (self.track_ids is not None), *_CORNERS]

    def _table(self) -> list[dict[str, Any]]:
        rows = self.to_dict()["detections"]
        corners = [dict(zip(_CORNERS, row.pop("box"), strict=True)) for row in rows]
        return [row | own for row, own in zip(rows, corners, strict=True)]


Result = Classification | Detections
