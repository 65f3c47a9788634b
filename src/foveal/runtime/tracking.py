"""Following objects from frame to frame, with ByteTrack (Zhang et al., 2022)."""

from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from foveal.boxes import xyxy_to_xywh
from foveal.errors import import_extra
from foveal.results import Detections
from foveal.runtime.decode import LEFT_OUT
from foveal.runtime.model import Model

WEAK_CONF = 0.1
"""A detection under its class's threshold and above this can continue a track, but not start one."""
MEMORY_SECONDS = 1.0
"""A track that is not seen for this long ends."""
_REMEMBERED_TRACKS = 2**14


def for_tracking(model: Model) -> Model:
    """The same model with weak detections too."""
    thresholds = zip(model.classes, model.decoding.thresholds(model.classes), strict=True)
    return model.with_options(conf={name: min(conf, WEAK_CONF) for name, conf in thresholds if conf != LEFT_OUT})


class Tracker:
    """Gives one video's objects their ids, from 1. Each class is followed apart, by the model's threshold for it."""

    def __init__(self, model: Model, frame_rate: float) -> None:
        self._library = import_extra("trackforge", "track")
        self._thresholds = model.decoding.thresholds(model.classes)
        self._memory = max(1, round(MEMORY_SECONDS * frame_rate))
        self._trackers: dict[int, Any] = {}
        numbers = count(1)
        self._id_of = lru_cache(_REMEMBERED_TRACKS)(lambda _class_id, _own_id: next(numbers))

    def __call__(self, found: Detections) -> Detections:
        """The next frame's detections that belong to a track, with their ids."""
        for class_id in set(found.class_ids.tolist()) - self._trackers.keys():
            conf = self._thresholds[class_id]
            self._trackers[class_id] = self._library.BYTETRACK(conf, self._memory, det_thresh=conf)
        track_ids, boxes = np.zeros(len(found), np.int64), xyxy_to_xywh(found.boxes)
        for class_id, tracker in self._trackers.items():
            rows = np.flatnonzero(found.class_ids == class_id)
            detections = [(boxes[row].tolist(), float(found.scores[row]), class_id) for row in rows]
            for own_id, *_, index in tracker.update(detections):
                if index is not None:
                    track_ids[rows[index]] = self._id_of(class_id, own_id)
        return replace(found, track_ids=track_ids)[track_ids > 0]
