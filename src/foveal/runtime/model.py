"""What `foveal.load` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import msgspec

from foveal.caller import option
from foveal.card import MIN_SIDE, Card, Conf, Decoding
from foveal.data.classes import match_classes
from foveal.errors import UsageError, require_range, unknown_name
from foveal.progress import log_local
from foveal.results import Detections, Result
from foveal.runtime.decode import LEFT_OUT
from foveal.runtime.draw import notebook_picture
from foveal.runtime.inputs import ImageLike, as_sources, is_batch
from foveal.runtime.pipeline import MIN_FOR_THROUGHPUT, Pipeline

Classes = str | Sequence[str]
ImageList = list[Any] | tuple[Any, ...]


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
        conf: Conf | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
        classes: Classes | None = None,
    ) -> Model:
        """The same model with other options, which are `load`'s. Nothing is compiled again."""
        for threshold in conf.values() if isinstance(conf, Mapping) else [conf]:
            require_range("conf", threshold, 0, 1)
        require_range("iou", iou, 0, 1)
        require_range("max_detections", max_detections, 1)
        require_range("tile", tile, MIN_SIDE)
        if tile and self.card.task == "classify":
            raise UsageError(f"{option('tile')} is for detectors, and this model is a classifier.")
        given = {"iou": iou, "limit": max_detections}
        changes = {name: value for name, value in given.items() if value is not None}
        decoding = msgspec.structs.replace(self.decoding, **changes)
        unwanted = [name for name, threshold in decoding.class_conf.items() if threshold == LEFT_OUT]
        if classes is not None:
            wanted = set(map(self._class_named, [classes] if isinstance(classes, str) else classes))
            unwanted += [name for name in self.classes if name not in wanted]
        if isinstance(conf, Mapping):
            conf = {self._class_named(name): threshold for name, threshold in conf.items()}
        decoding = decoding if conf is None else decoding.with_conf(conf)
        decoding = decoding.with_conf(dict.fromkeys(unwanted, LEFT_OUT)) if unwanted else decoding
        return replace(self, pipeline=replace(self.pipeline, decoding=decoding, tile=tile or self.pipeline.tile))

    def _class_named(self, name: str) -> str:
        if not (matches := match_classes([str(name)], self.card)):
            raise unknown_name("class", str(name), self.classes)
        return self.classes[matches[0]]

    def report_truncation(self, result: Result | None) -> None:
        """Say, once, that the limit on detections has cut a result short."""
        limit = self.decoding.limit
        if isinstance(result, Detections) and result.truncated and limit not in self._reported_limits:
            self._reported_limits.add(limit)
            log_local(f"An image has more than {limit} detections. Raise {option('max_detections')} to get them all.")

    @overload
    def __call__(
        self,
        images: ImageLike,
        *,
        conf: Conf | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
        classes: Classes | None = None,
        bgr: bool = False,
    ) -> Result: ...
    @overload
    def __call__(
        self,
        images: ImageList,
        *,
        conf: Conf | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
        classes: Classes | None = None,
        bgr: bool = False,
    ) -> list[Result]: ...
    def __call__(
        self,
        images: ImageLike | ImageList,
        *,
        conf: Conf | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
        classes: Classes | None = None,
        bgr: bool = False,
    ) -> Result | list[Result]:
        """Classify or detect.

        Args:
            images: A path, a file's bytes, a file object, a PIL image, an RGB uint8 array or a tensor as torchvision
                has them. Or a list of those, or an array or a tensor of several images.
            bgr: Arrays have OpenCV's order of colours.
            conf, iou, max_detections, tile, classes: As for `load`, for this call alone.

        Returns:
            A `Detections` or a `Classification`; for several images, a list of them.

        Raises:
            FovealError: An image cannot be read.
        """
        model = self.with_options(conf=conf, iou=iou, max_detections=max_detections, tile=tile, classes=classes)
        sources, levels = as_sources(images, bgr=bgr), self.card.preprocessing.levels
        pending = model.pipeline.map(
            sources,
            source=lambda image: image,
            sink=lambda image, outcome: replace(outcome.unwrap(), picture=notebook_picture(image, levels)),
            throughput=len(sources) >= MIN_FOR_THROUGHPUT,
        )
        results = list(pending)
        for result in results:
            model.report_truncation(result)
        return results if is_batch(images) else results[0]
