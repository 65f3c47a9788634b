"""Read hostile and randomly damaged checkpoints under limits of memory and CPU time: `fuzz_checkpoints.py FILE COUNT`.

Prints how often each outcome came. Any other error than foveal's own, or passing a limit, ends the process.
"""

import json
import random
import resource
import struct
import sys
import time
from collections import Counter
from pathlib import Path

from old_files import Storage, old_file, tensor

from foveal import FovealError
from foveal.weights.importers.state_dicts import read_state_dict

ORDERED_DICT = b"ccollections\nOrderedDict\n"
COLLIDING_KEYS = b"".join(b"\x8a\x10" + (number * (2**61 - 1)).to_bytes(16, "little") + b"N" for number in range(10**5))
HOSTILE_PICKLES = [
    b"Nr\xff\xff\xff\x7f.",  # a huge memo index
    b"\x8e" + struct.pack("<Q", 2**40) + b".",  # bytes, a bytearray, a string and a number of huge lengths
    b"\x96" + struct.pack("<Q", 2**40) + b".",
    b"X\xff\xff\xff\x7f.",
    b"\x8b\xff\xff\xff\x7f.",
    b"})" + b"\x85" * 300_000 + b"Ns.",  # a key whose hash would overflow the C stack
    b"})" + b"q\x00h\x00\x86" * 100 + b"Ns.",  # a key whose hash would take 2**100 steps
    b"}(" + COLLIDING_KEYS + b"u.",
    ORDERED_DICT + b"q\x00](" + b"U\x01aN\x86" * 50_000 + b"e\x85q\x01" + b"h\x00h\x01R" * 50_000 + b".",
    b"]" * 2_100_000 + b".",
]


def damaged(original, generator):
    content = bytearray(original)
    for _ in range(generator.choice([1, 1, 2, 5])):
        place, other = generator.randrange(len(content)), generator.randrange(len(original))
        length = generator.choice([1, 1, 2, 4, 30])
        replacements = [generator.randbytes(length), original[other : other + length], b"\xff" * length, b""]
        content[place : place + length] = generator.choice(replacements)
    return content[: generator.randrange(len(content))] if generator.random() < 0.05 else content


def files(original, count):
    yield from (old_file(b"\x80\x02" + hostile) for hostile in HOSTILE_PICKLES)
    yield old_file({"a": tensor(Storage(2**40), 0, (2**40,), (1,))}, {"0": [1]})
    yield old_file({str(key): tensor(Storage(50_000, str(key)), 0, (1,), (1,)) for key in range(10_000)})
    generator = random.Random(0)
    yield from (damaged(original, generator) for _ in range(count))


def main(path, count):
    original, outcomes = path.read_bytes(), Counter()
    read_state_dict(path)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
    for content in files(original, count):
        path.write_bytes(content)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30, resource.RLIM_INFINITY))
        try:
            for weight in read_state_dict(path).values():
                weight.clone()
            outcomes["read"] += 1
        except FovealError as error:
            outcomes[" ".join(str(error).removeprefix(f"{path}: ").split()[:3])] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
