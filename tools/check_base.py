"""Check a base install: it is small, has no PyTorch, and predicts, labels, checks and evaluates."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

MAX_MEGABYTES = 550
PHOTOS = Path(__file__).parents[1] / "examples/photos"


def foveal(*arguments):
    return subprocess.run([sys.executable, "-m", "foveal", *map(str, arguments)], capture_output=True, text=True)


megabytes = sum(path.lstat().st_size for path in Path(sys.prefix).rglob("*")) / 1e6
print(f"The base install takes {megabytes:.0f} MB.")
assert megabytes < MAX_MEGABYTES and not importlib.util.find_spec("torch")

with tempfile.TemporaryDirectory() as scratch:
    data = Path(scratch, "data")
    for arguments in [
        ("predict", "foveal-n.voc", PHOTOS, "--size", 320, "--save", Path(scratch, "drawn")),
        ("label", "foveal-s", PHOTOS, "--out", data),
        ("check", data, "--save", Path(scratch, "checked")),
        ("eval", "foveal-s", data, "--report", Path(scratch, "report.html")),
    ]:
        done = foveal(*arguments)
        assert done.returncode == 0 and done.stdout, done.stderr
    for arguments in [("train", data, "--out", Path(scratch, "run")), ("predict", "foveal-l", PHOTOS)]:
        assert foveal(*arguments).stderr.endswith('pip install "foveal[train]"\n')
