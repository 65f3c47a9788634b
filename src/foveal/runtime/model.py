"""What `foveal.load` returns."""

from dataclasses import dataclass, field, replace
from typing import overload

import msgspec

from foveal.caller import option
from foveal.card import MIN_SIDE, Card, Decoding
from foveal.data.images import ImageSource
from foveal.errors import UsageError, require_range
from foveal.progress import log_local
from foveal.results import Detections, Result
from foveal.runtime.pipeline import MIN_FOR_THROUGHPUT, Pipeline

ImageList = list[ImageSource] | tuple[ImageSource, ...]


@dataclass(frozen=True)
class Model:
    """A trained model that takes images and gives results. Threads may share it.

    Example:
        >>> model = foveal.load("foveal-n")
        >>> model("photo.jpg").labels.tolist()
        ['cat']
        >>> [len(found) for found in model(["photo.jpg", "photo.jpg"], conf=1)]
        [0, 0]
    """

    pipeline: Pipeline
    _reported_limits: set[int] = field(default_factory=set, repr=False, compare=False)

    @property
    def card(self) -> Card:
        return self.pipeline.card

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def decoding(self) -> Decoding:
        """The thresholds in use: the card's, with any that were given."""
        return self.pipeline.decoding

    @property
    def backend(self) -> str:
        return self.pipeline.engine.name

    def with_options(
        self,
        *,
        conf: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
    ) -> Model:
        """The same model with other options, which are `load`'s. Nothing is compiled again."""
        require_range("conf", conf, 0, 1)
        require_range("iou", iou, 0, 1)
        require_range("max_detections", max_detections, 1)
        require_range("tile", tile, MIN_SIDE)
        if tile and self.card.task == "classify":
            raise UsageError(f"{option('tile')} is for detectors, and this model is a classifier.")
        given = {"conf": conf, "iou": iou, "limit": max_detections}
        changes = {name: value for name, value in given.items() if value is not None}
        decoding = msgspec.structs.replace(self.decoding, **changes)
        return replace(self, pipeline=replace(self.pipeline, decoding=decoding, tile=tile or self.pipeline.tile))

    def report_truncation(self, result: Result | None) -> None:
        """Say, once, that the limit on detections has cut a result short."""
        limit = self.decoding.limit
        if isinstance(result, Detections) and result.truncated and limit not in self._reported_limits:
            self._reported_limits.add(limit)
            log_local(f"An image has more than {limit} detections. Raise {option('max_detections')} to get them all.")

    @overload
    def __call__(
        self,
        images: ImageSource,
        *,
        conf: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
    ) -> Result: ...
    @overload
    def __call__(
        self,
        images: ImageList,
        *,
        conf: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
    ) -> list[Result]: ...
    def __call__(
        self,
        images: ImageSource | ImageList,
        *,
        conf: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
    ) -> Result | list[Result]:
        """Classify or detect.

        Args:
            images: A path, a PIL image or an RGB uint8 array, or a list of them.
            conf, iou, max_detections, tile: As for `load`, for this call alone.

        Returns:
            A `Detections` or a `Classification`; for a list, a list of them.

        Raises:
            FovealError: An image cannot be read.
        """
        model = self.with_options(conf=conf, iou=iou, max_detections=max_detections, tile=tile)
        sources = images if isinstance(images, list | tuple) else [images]
        pending = model.pipeline.map(
            sources,
            source=lambda image: image,
            sink=lambda _, outcome: outcome.unwrap(),
            throughput=len(sources) >= MIN_FOR_THROUGHPUT,
        )
        results = list(pending)
        for result in results:
            model.report_truncation(result)
        return results if sources is images else results[0]
