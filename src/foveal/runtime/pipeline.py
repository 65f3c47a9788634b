"""The stages that every prediction goes through: source, preprocess, engine, decode, sink."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from foveal.arrays import ImageArray
from foveal.caller import option
from foveal.card import Card, Decoding, Size
from foveal.data.images import ImageSource, decode_image, image_size
from foveal.errors import FovealError, memory_errors
from foveal.machine import cpu_count
from foveal.parallel import thread_map
from foveal.results import Detections, Result
from foveal.runtime.decode import decode
from foveal.runtime.engines import Engine, Output, Runner
from foveal.runtime.preprocess import decode_for, preprocess
from foveal.runtime.tiles import Window, merge_tiles, tile_windows

MIN_FOR_THROUGHPUT = 8
"""From this many images on, throughput matters more than latency."""
MAX_BATCH_BYTES = 2**27
"""A batch ends early once the full-size images that wait with it take this much memory."""


class Outcome(NamedTuple):
    """An image's result, or why it has none. `image` is its pixels if they are at hand, and otherwise its source."""

    result: Result | FovealError
    image: ImageSource

    def unwrap(self) -> Result:
        if isinstance(self.result, FovealError):
            raise self.result
        return self.result


class _Preprocessed(NamedTuple):
    image: ImageSource
    network_input: ImageArray
    size: Size


type _Prepared[Item] = tuple[Item, _Preprocessed | FovealError]
type _Inferred[Item] = tuple[Item, _Preprocessed | FovealError, Output | None]


@dataclass(frozen=True)
class Pipeline:
    """A network with its preprocessing and decoding. Threads may share it."""

    card: Card
    engine: Engine = field(repr=False)
    decoding: Decoding
    tile: int | None = None
    threads: int | None = None

    @cached_property
    def _lowest_conf(self) -> float:
        return min(self.decoding.thresholds(self.card.classes)) if self.decoding.class_conf else self.decoding.conf

    @property
    def _cpu_threads(self) -> int:
        """Unless their number is given, an extra one covers waits for files and for Python's lock."""
        return self.threads or cpu_count() + 1

    def map[Item, Done](
        self,
        items: Iterable[Item],
        *,
        source: Callable[[Item], ImageSource],
        sink: Callable[[Item, Outcome], Done],
        throughput: bool = True,
    ) -> Iterator[Done]:
        """Run each item's image, in order and in constant memory. `source` and `sink` run in the worker threads.

        Without `throughput`, one item is finished before the next is taken, and all cores work on it.
        """
        cure = f"Try a smaller {option('size')}"
        with memory_errors(cure):
            runner = memory_errors(cure)(self.engine.runner(throughput=throughput))
        if throughput and self.engine.batch_size > 1 and not self.tile:
            return self._map_batches(items, source, sink, runner)

        def all_stages(item: Item) -> Done:
            return sink(item, self._run_one(source(item), runner))

        # Each thread takes an image through all stages.
        return thread_map(all_stages, items, threads=self._cpu_threads) if throughput else map(all_stages, items)

    def _run_one(self, image: ImageSource, runner: Runner) -> Outcome:
        try:
            if self.tile:
                pixels, size = decode_image(image, levels=self.card.preprocessing.levels)
                return Outcome(self._run_tiles(pixels, tile_windows(size, self.tile), runner), pixels)
            prepared = self._preprocess(image, keep_pixels=True)
        except FovealError as error:
            return Outcome(error, image)
        (output,) = runner(prepared.network_input[None], self._lowest_conf)
        return Outcome(self._decode(output, prepared.size), prepared.image)

    def _map_batches[Item, Done](
        self,
        items: Iterable[Item],
        source: Callable[[Item], ImageSource],
        sink: Callable[[Item, Outcome], Done],
        runner: Runner,
    ) -> Iterator[Done]:
        """For an engine that takes batches. Each stage has its own threads, so that the engine never waits."""

        def preprocess_stage(item: Item) -> _Prepared[Item]:
            try:
                return item, self._preprocess(source(item), keep_pixels=False)
            except FovealError as error:
                return item, error

        def engine_stage(batch: Sequence[_Prepared[Item]]) -> list[_Inferred[Item]]:
            inputs = [each.network_input for _, each in batch if isinstance(each, _Preprocessed)]
            outputs = iter(runner(np.stack(inputs), self._lowest_conf) if inputs else [])
            return [(item, each, next(outputs) if isinstance(each, _Preprocessed) else None) for item, each in batch]

        def sink_stage(inferred: _Inferred[Item]) -> Done:
            item, prepared, output = inferred
            if isinstance(prepared, FovealError):
                return sink(item, Outcome(prepared, source(item)))
            assert output is not None
            return sink(item, Outcome(self._decode(output, prepared.size), prepared.image))

        batches = _batches(thread_map(preprocess_stage, items, threads=self.threads), self.engine.batch_size)
        inferred = chain.from_iterable(thread_map(engine_stage, batches, threads=2, ahead=2))
        return thread_map(sink_stage, inferred, threads=self.threads)

    def _run_tiles(self, pixels: ImageArray, windows: Sequence[Window], runner: Runner) -> Result:
        parts = []
        for batch in batched(windows, self.engine.batch_size, strict=False):
            crops = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in batch]
            inputs = np.stack([preprocess(crop, self.card.preprocessing) for crop in crops])
            for crop, output in zip(crops, runner(inputs, self._lowest_conf), strict=True):
                found = self._decode(output, image_size(crop))
                assert isinstance(found, Detections)
                parts.append(found)
        return merge_tiles(parts, windows, self.decoding)

    def _preprocess(self, image: ImageSource, *, keep_pixels: bool) -> _Preprocessed:
        pixels, size = decode_for(image, self.card.preprocessing)
        network_input = preprocess(pixels, self.card.preprocessing, size)
        is_full_size = image_size(pixels) == size
        return _Preprocessed(pixels if keep_pixels and is_full_size else image, network_input, size)

    def _decode(self, output: Output, size: Size) -> Result:
        return decode(output, size, self.card.classes, self.decoding)


def _batches[Item](prepared: Iterable[_Prepared[Item]], batch_size: int) -> Iterator[list[_Prepared[Item]]]:
    batch, held_bytes = [], 0
    for item, each in prepared:
        batch.append((item, each))
        if isinstance(each, _Preprocessed) and isinstance(each.image, np.ndarray):
            held_bytes += each.image.nbytes
        if len(batch) == batch_size or held_bytes >= MAX_BATCH_BYTES:
            yield batch
            batch, held_bytes = [], 0
    if batch:
        yield batch
