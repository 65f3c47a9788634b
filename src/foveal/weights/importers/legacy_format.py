"""The format that `torch.save` wrote before PyTorch 1.6, which PyTorch now reads only by running the file's code.

A file is five pickles: a magic number, a version, facts about the machine, the saved value, and the keys of its
storages. Then comes each storage, as a count of elements in eight bytes followed by the little-endian elements.
"""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import IO, Any, cast

import torch
from torch import Tensor

from foveal.weights.importers.unpickler import Ignored, string_keyed, unpickle

_MAGIC_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_MAX_DIMENSIONS = 16
_DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
}
_STORAGE_TYPES = {f"{module}.{kind}Storage": _DTYPES[kind] for module in ("torch", "torch.cuda") for kind in _DTYPES}

# What training scripts save beside the weights: options, optimisers, schedulers, NumPy scores and plain values.
_IGNORED_NAMES = re.compile(
    r"""
      argparse\.Namespace | collections\.Counter | _codecs\.encode
    | (builtins|__builtin__)\.(set|frozenset|bytes|bytearray|complex|dict|list|int|long|float)
    | torch\.(device | bool | b?float\d\d | u?int\d\d? | optim\.[a-z_]{1,20}\.[A-Z]\w{1,40})
    | numpy\.(dtype | ndarray | _?core\.multiarray\.(scalar|_reconstruct) | _?core\.numeric\._frombuffer)
    """,
    re.VERBOSE,
)


class HoldsObjects(Exception):
    """The checkpoint names a class or function that is not plain data. The argument is that name."""


def stand_in(name: str) -> Any:
    """What a checkpoint gets in place of a class or function that has no part in its tensors."""
    if name == "collections.defaultdict":
        return lambda *_: {}
    if _IGNORED_NAMES.fullmatch(name):
        return Ignored
    if not re.fullmatch(r"[\w.-]+", name):
        raise UnpicklingError("a name in it is garbled")
    raise HoldsObjects(name)


def load_legacy(path: Path) -> object:
    """The saved value, with its tensors on the CPU. All of them together take no more memory than the file's size.

    Raises:
        HoldsObjects: The file names something that is not plain data.
        pickle.UnpicklingError: The file is damaged, or in another format.
    """
    # Unlike a file, a map does not allocate the length that it is asked to read.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return _Reader(cast(IO[bytes], content), len(content)).read()


@dataclass(frozen=True)
class _Storage:
    """The flat values that tensors are views of."""

    values: Tensor


class _Reader:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream, self.unclaimed_bytes = stream, size
        self.storages: dict[str, Tensor] = {}

    def read(self) -> object:
        for expected in (_MAGIC_NUMBER, _VERSION):
            if not isinstance(found := self._next_pickle(), int) or found != expected:
                raise UnpicklingError("it does not start as PyTorch's files do")
        _machine, saved, keys = self._next_pickle(), self._next_pickle(), self._next_pickle()
        for key in keys if isinstance(keys, list) else [None]:
            if not isinstance(key, str) or key not in self.storages:
                raise UnpicklingError("its list of storages does not match its tensors")
            self._fill(self.storages.pop(key))
        if self.storages:
            raise UnpicklingError("a tensor has no stored values")
        return saved

    def _next_pickle(self) -> object:
        return unpickle(self.stream, find_class=_find_class, persistent_load=self._storage, set_state=_set_state)

    def _storage(self, record: object) -> _Storage:
        """Allocate a storage, which is filled once all pickles are read. The device in its record is unused."""
        match record:
            case ("storage", torch.dtype() as dtype, str(key), _, int(count), view) if count >= 0:
                pass
            case _:
                raise UnpicklingError("a storage's record is garbled")
        if key not in self.storages:
            self.unclaimed_bytes -= count * dtype.itemsize
            if self.unclaimed_bytes < 0:
                raise UnpicklingError("it is shorter than its tensors")
            self.storages[key] = torch.empty(count, dtype=dtype)
        storage = self.storages[key]
        if (storage.dtype, len(storage)) != (dtype, count):
            raise UnpicklingError("two records of one storage differ")
        match view:
            case None:
                return _Storage(storage)
            case (_, offset, length):  # in early versions, a storage could be a part of another
                return _Storage(_tensor((_Storage(storage), offset, (length,), (1,))))
        raise UnpicklingError("a storage's record is garbled")

    def _fill(self, storage: Tensor) -> None:
        count, content = int.from_bytes(self.stream.read(8), "little"), self.stream.read(storage.nbytes)
        if len(content) < storage.nbytes:
            raise UnpicklingError("it is shorter than its tensors")
        if count != len(storage):
            raise UnpicklingError("a storage's length differs from its record")
        storage.view(torch.uint8).numpy().data[:] = content


def _find_class(name: str) -> object:
    return _STORAGE_TYPES.get(name) or _BUILDERS.get(name) or stand_in(name)


def _tensor(arguments: tuple[Any, ...]) -> Tensor:
    """A view of a storage, from its offset, shape and strides."""
    storage, offset, shape, strides = arguments[:4]
    if not isinstance(storage, _Storage) or not len(shape) == len(strides) <= _MAX_DIMENSIONS:
        raise UnpicklingError("a tensor's record is garbled")
    if not all(type(number) is int and 0 <= number < 2**48 for number in (offset, *shape, *strides)):
        raise UnpicklingError("a tensor has an impossible shape, stride or offset")
    last = offset + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))
    if all(shape) and last >= len(storage.values):
        raise UnpicklingError("a tensor reaches beyond its storage")
    try:
        return storage.values.as_strided(tuple(shape), tuple(strides), storage.values.storage_offset() + offset)
    except RuntimeError as error:
        raise UnpicklingError("a tensor has an impossible shape, stride or offset") from error


def _tensor_before_scalars(arguments: tuple[Any, ...]) -> Tensor:
    """Before PyTorch 0.4, a tensor without dimensions was empty."""
    return _tensor(arguments) if len(arguments[2]) else torch.empty(0)


def _parameter(arguments: tuple[Any, ...]) -> object:
    """A `Parameter`'s data. Before PyTorch 0.4, that comes later, in its state."""
    return arguments[0] if arguments else torch.empty(0)


def _set_state(value: object, state: object) -> None:
    match value, state:
        case Tensor() as parameter, (Tensor() as data, *_):
            parameter.data = data


def _ordered_dict(arguments: tuple[Any, ...]) -> dict[str, object]:
    """Python 3 adds the entries later. Python 2 passes them, as a list of pairs."""
    pairs = arguments[0] if arguments else []
    if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) for pair in pairs):
        raise UnpicklingError("a dictionary's record is garbled")
    entries = string_keyed(pairs)
    pairs.clear()  # so that a file cannot have one long list copied many times
    return entries


_BUILDERS = {
    "collections.OrderedDict": _ordered_dict,
    "torch.Size": lambda arguments: arguments[0],
    "torch._utils._rebuild_tensor": _tensor_before_scalars,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch.nn.parameter.Parameter": _parameter,
    "torch.autograd.variable.Variable": _parameter,
}
