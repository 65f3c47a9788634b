"""Reading a pickle as data. Nothing that it names is imported or called.

The standard library splits the pickle into instructions. Its unpickler is not used to run them, because a restricted
`find_class` does not make that safe: it allocates the lengths that a file claims, and a deeply nested dictionary key
crashes the interpreter.
"""

import pickle
import pickletools
import sys
from collections.abc import Callable, Iterable
from itertools import batched, islice
from typing import IO, Any

MAX_INSTRUCTIONS = 2_000_000
"""A tensor takes about 40."""

_LITERALS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "BINFLOAT"}
_LITERALS |= {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
_STRINGS = {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


class Ignored:
    """Stands for a value that a checkpoint holds beside its weights, such as an optimiser. It keeps nothing."""

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, _state: object) -> None:
        pass


class TooManyInstructions(pickle.UnpicklingError):
    """The pickle is longer than `MAX_INSTRUCTIONS`."""


def unpickle(
    stream: IO[bytes],
    *,
    find_class: Callable[[str], object],
    persistent_load: Callable[[object], object],
    set_state: Callable[[object, object], None],
) -> object:
    """Read the next pickle of protocol 2 or later, in time and memory that are linear in its length.

    Dictionaries keep only the entries whose keys are strings, and sets become lists, so nothing else is ever hashed.
    Python 2's strings are read as Latin-1.

    Args:
        find_class: Gives what stands for a dotted name, or raises. Where the pickle calls that name, the stand-in is
            called with the tuple of arguments.
        persistent_load: Gives the value that a persistent id refers to.
        set_state: Takes a value and the state that the pickle has for it.

    Raises:
        pickle.UnpicklingError: The pickle is malformed or too long.
    """
    stack: list[Any] = []
    outer_stacks: list[list[Any]] = []
    memo: dict[int, Any] = {}

    def pop_to_mark() -> list[Any]:
        nonlocal stack
        items, stack = stack, outer_stacks.pop()
        return items

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    instructions: Iterable[tuple[pickletools.OpcodeInfo, Any, object]] = pickletools.genops(stream)
    try:
        for opcode, argument, _ in islice(instructions, MAX_INSTRUCTIONS):
            match opcode.name:
                case "BINPUT" | "LONG_BINPUT":
                    memo[argument] = stack[-1]
                case "MEMOIZE":
                    memo[len(memo)] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case name if name in _LITERALS:
                    stack.append(argument)
                case name if name in _STRINGS:
                    stack.append(sys.intern(argument))  # equal keys then compare in constant time
                case name if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name])
                case "MARK":
                    outer_stacks.append(stack)
                    stack = []
                case "TUPLE" | "FROZENSET":
                    items = pop_to_mark()
                    stack.append(tuple(items))
                case "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(pop(int(opcode.name[-1]))))
                case "EMPTY_LIST" | "EMPTY_SET":
                    stack.append([])
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    items = pop(1) if opcode.name == "APPEND" else pop_to_mark()
                    list.extend(stack[-1], items)
                case "EMPTY_DICT":
                    stack.append({})
                case "SETITEM" | "SETITEMS":
                    items = pop(2) if opcode.name == "SETITEM" else pop_to_mark()
                    dict.update(stack[-1], string_keyed(batched(items, 2, strict=True)))
                case "GLOBAL" | "INST":
                    stack.append(find_class(argument.replace(" ", ".")))
                case "STACK_GLOBAL":
                    stack.append(find_class(".".join(pop(2))))
                case "REDUCE" | "NEWOBJ":
                    stand_in, arguments = pop(2)
                    if not isinstance(arguments, tuple):
                        raise TypeError
                    stack.append(stand_in(arguments))
                case "BUILD":
                    state = stack.pop()
                    set_state(stack[-1], state)
                case "BINPERSID":
                    stack.append(persistent_load(stack.pop()))
                case "PROTO" | "FRAME":
                    pass
                case "STOP":
                    return stack.pop()
                case name:
                    raise pickle.UnpicklingError(f"it has an unexpected instruction, {name}")
    # pickletools warns of a stray backslash in a name, and the caller's filters may make that an error.
    except (LookupError, TypeError, ValueError, DeprecationWarning) as error:
        raise pickle.UnpicklingError("its description of the tensors is cut short or garbled") from error
    raise TooManyInstructions


def string_keyed(pairs: Iterable[Any]) -> dict[str, object]:
    """A dictionary of those pairs whose keys are strings."""
    return {key: value for key, value in pairs if isinstance(key, str)}
