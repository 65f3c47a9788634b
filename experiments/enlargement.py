"""How much more weight each unit gives its wide branch when objects double, in the SK networks of selection.py.

`data` is a folder of held-out images, such as CIFAR-10's `test`.
"""

from pathlib import Path

import cyclopts
from arms import SEEDS, spread

import foveal


def main(data: Path, work: Path, *, images: int = 2000):
    pages = [foveal.inspect(work / f"sk-{seed}", data, limit=images, out=work / f"sk-{seed}.html") for seed in SEEDS]
    for name in pages[0]["enlargement"]["units"]:
        means = [page["enlargement"]["units"][name]["mean"] for page in pages]
        print(f"{name:20} {spread([mean[-1] - mean[0] for mean in means])}")


cyclopts.run(main)
