import ast
import graphlib
import os
import re
import sys
from pathlib import Path

import pytest
from support import python

import foveal
from foveal.cli.verbs import app
from foveal.errors import import_extra

PACKAGE = Path(foveal.__file__).parent
LAYERS = [
    ["cli"],
    ["deployment", "training", "inspection", "labelling"],
    ["evaluation"],
    ["runtime"],
    ["compile"],
    ["weights"],
    ["models"],
    ["data"],
    ["nn"],
]
VERBS = [name for name in app if not name.startswith("-")]
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imports(module):
    """What a module imports, also inside its functions."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            whole_names = [f"{node.module}.{alias.name}" for alias in node.names]
            names |= {name if name in MODULES else node.module for name in whole_names}
    return names


def test_imports_point_down():
    depth = {f"foveal.{name}": row for row, names in enumerate(LAYERS) for name in names}
    for module in MODULES.keys() - {"foveal.__main__"}:
        own = ".".join(module.split(".")[:2])
        for other in {".".join(name.split(".")[:2]) for name in imports(module) if name.startswith("foveal.")}:
            assert other == own or depth.get(other, 99) > depth.get(own, 98), f"{module} imports {other}"


def test_no_imports_form_a_circle():
    order = graphlib.TopologicalSorter({module: imports(module) & MODULES.keys() for module in MODULES}).static_order()
    assert set(order) == MODULES.keys()


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("runtime", {"torch", "timm", "torchvision"}), ("models", {"os", "pathlib", "foveal.machine", "foveal.files"})],
)
def test_a_folder_keeps_to_its_job(folder, forbidden):
    modules = [module for module in MODULES if module.startswith(f"foveal.{folder}.")]
    assert modules and not forbidden & set().union(*map(imports, modules))


def test_messages_do_not_spell_flags_outside_the_command():
    for module, file in MODULES.items():
        texts = [node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant)]
        flags = [text for text in texts if re.search(r" --(?!json|\W)", str(text))]
        assert not flags or module.startswith(("foveal.cli", "foveal.caller")), flags


def test_an_error_names_the_option_as_its_caller_writes_it(command):
    assert "--max-drop must" in command("export", "foveal-n", "--out", "a.onnx", "--max-drop", 7).err
    with pytest.raises(foveal.UsageError, match=r"^`max_drop` must"):
        foveal.export("foveal-n", out="a.onnx", max_drop=7)


def test_importing_and_help_load_no_pytorch():
    code = "import sys, foveal.cli; foveal.cli.run(['--help']); print({'torch', 'numpy'} & set(sys.modules))"
    assert python("-c", code).stdout.endswith("set()\n")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "nncf", None)
    with pytest.raises(foveal.FovealError, match=r'pip install "foveal\[int8\]"$'):
        import_extra("nncf", "int8")


@pytest.mark.parametrize("verb", VERBS)
def test_help_has_an_example(verb, command):
    assert f"Example: foveal {verb}" in command(verb, "--help").out


def test_models_lists_sizes_and_costs(command):
    rows = {row["name"]: row for row in command("models", "--json").rows[0]["models"]}
    assert (rows["sknet50"]["parameters"], rows["sknet50"]["gmac"]) == (27_479_784, pytest.approx(4.46, abs=0.01))
    assert rows["foveal-s"]["weights"] == "shipped"
    assert "27,479,784" in command("models").out


def test_nothing_phones_home_or_litters(classes_data, tmp_path):
    pytest.importorskip("onnxruntime")
    (home := tmp_path / "home").mkdir()
    code = f"""
import os, sys
for name in list(os.environ):
    if "TELEMETRY" in name or name.startswith(("XDG_", "FOVEAL_", "MPL")) or name == "CI":
        del os.environ[name]
def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        os._exit(3)
sys.addaudithook(guard)
import foveal, support
run = foveal.train({str(classes_data)!r}, out={str(tmp_path / "run")!r}, epochs=1, **support.tiny_classifier)
export = foveal.export(run, out={str(tmp_path / "a.onnx")!r}, int8={str(classes_data)!r}, max_drop=1)
for backend in ("openvino", "onnxruntime"):
    foveal.load(export, backend=backend)(support.PHOTO)
"""
    python("-c", code, HOME=home)
    assert (os.listdir(home), os.listdir(home / ".cache")) == ([".cache"], ["foveal"])
