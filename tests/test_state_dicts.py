"""Reading others' checkpoints. The oracle is PyTorch's unrestricted loader, on files that these tests write."""

import argparse
import json
import os
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from old_files import Call, Storage, old_file, tensor
from support import PHOTO, python
from torch import nn
from torch.optim.sgd import sgd

from foveal import FovealError
from foveal.weights.importers.state_dicts import read_state_dict

pytestmark = pytest.mark.latest

FORMATS = pytest.mark.parametrize("zipped", [False, True], ids=["old", "zip"])
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool]
DTYPES += [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
SIX = {"0": [0, 1, 2, 3, 4, 5]}


def save(value, path, zipped=False, **options):
    torch.save(value, path, _use_new_zipfile_serialization=zipped, **options)
    return path


def assert_reads_as_in_pytorch(path, wrapper=None):
    wanted = torch.load(path, "cpu", weights_only=False, encoding="latin-1")
    found, wanted = read_state_dict(path), wanted[wrapper] if wrapper else wanted
    assert found and list(found) == list(wanted)
    torch.testing.assert_close(found, dict(wanted), rtol=0, atol=0, check_stride=True)
    return found


def training_state():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1))
    optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimiser, [3, 5])
    network(torch.randn(1, 3, 5, 5)).sum().backward()
    optimiser.step()
    return {
        "epoch": 7,
        "args": argparse.Namespace(lr=0.1, data="données", device=torch.device("cpu"), gpus={0, 1}, key=b"\xff"),
        "state_dict": network.state_dict(),
        "optimizer": optimiser.state_dict(),
        "objects": [optimiser, scheduler],
        "best": np.float64(0.8),
        "losses": np.arange(3.0),
    }


@st.composite
def views(draw):
    """Permuted and sliced tensors of one storage, among them scalars and empty ones."""
    shape = draw(st.lists(st.integers(0, 4), max_size=4))
    whole = (torch.arange(np.prod(shape)) % 50).to(draw(st.sampled_from(DTYPES))).view(shape)
    cuts = tuple(slice(draw(st.integers(0, side)), None, draw(st.integers(1, 3))) for side in shape)
    return [whole, whole[cuts].permute(draw(st.permutations(range(len(shape)))))]


@given(st.lists(views(), min_size=1, max_size=4), st.integers(2, 5))
def test_any_tensors_read_as_in_pytorch(tmp_path_factory, groups, protocol):
    weights = {f"{row}.{column}": view for row, group in enumerate(groups) for column, view in enumerate(group)}
    assert_reads_as_in_pytorch(save(weights, tmp_path_factory.mktemp("old") / "a.pth", pickle_protocol=protocol))


def test_half_precision_parameters_from_a_gpu_keep_their_shared_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    weight = nn.Parameter(torch.randn(4, 3).half())
    path = save(OrderedDict(weight=weight, row=weight.data[2]), tmp_path / "a.pth")
    assert b"cuda:3" in path.read_bytes()
    found = assert_reads_as_in_pytorch(path)
    assert found["row"].data_ptr() == found["weight"][2].data_ptr()


@FORMATS
def test_weights_are_found_among_the_rest_of_a_training_run(zipped, tmp_path):
    assert_reads_as_in_pytorch(save(training_state(), tmp_path / "a.pth", zipped), "state_dict")


def test_files_of_python_2_and_early_pytorch(tmp_path):
    def early(storage, offset, shape, strides):
        return Call(torch._utils._rebuild_tensor, storage, offset, Call(torch.Size, shape), strides)

    weights = OrderedDict(
        plain=early(Storage(6), 0, (3, 2), (1, 3)),
        part=early(Storage(6, view=("1", 2, 4)), 1, (2,), (2,)),
        parameter=Call(nn.Parameter, tensor(Storage(6), 4, (2,), (1,)), True),
        variable=Call(nn.Parameter, state=(early(Storage(6), 1, (2,), (1,)), None, None, True, False)),
    )
    (path := tmp_path / "a.pth").write_bytes(old_file({"net": weights, "folder": "/home/josé" * 30}, SIX))
    found = assert_reads_as_in_pytorch(path, "net")
    assert (found["part"].tolist(), found["variable"].tolist()) == ([3, 5], [1, 2])


@pytest.mark.parametrize(
    ("record", "storages", "reason"),
    [
        (tensor(Storage(6), 0, (7,), (1,)), SIX, "beyond its storage"),
        (tensor(Storage(6), 1, (2, 3), (3, 1)), SIX, "beyond its storage"),
        (tensor(Storage(6), 0, (2, 3), (4, 1)), SIX, "beyond its storage"),
        (tensor(Storage(6), 6, (), ()), SIX, "beyond its storage"),
        (tensor(Storage(6, view=("1", 0, 2)), 0, (3,), (1,)), SIX, "beyond its storage"),
        (tensor(Storage(6, view=("1", 4, 3)), 0, (1,), (1,)), SIX, "beyond its storage"),
        (tensor(Storage(6), -1, (2,), (1,)), SIX, "impossible"),
        (tensor(Storage(6), 5, (2,), (-1,)), SIX, "impossible"),
        (tensor(Storage(6), 0, (2**40, 2**40), (0, 0)), SIX, "impossible"),
        (tensor(Storage(6), 0, (2**40,), (0,)), SIX, "larger than the file"),
        (tensor(Storage(6), 0, (2, 3), (1,)), SIX, "garbled"),
        (tensor(Storage(2**40), 0, (1,), (1,)), SIX, "shorter than its tensors"),
        (tensor(Storage(5), 0, (1,), (1,)), SIX, "length differs"),
        (tensor(Storage(6), 0, (1,), (1,)), {}, "no stored values"),
        (tensor(Storage(6, "1"), 0, (1,), (1,)), SIX, "does not match"),
        ([Storage(6), Storage(5)], SIX, "two records"),
    ],
)
def test_records_that_do_not_fit_the_file_are_damage(record, storages, reason, tmp_path):
    (path := tmp_path / "a.pth").write_bytes(old_file({"weight": record}, storages))
    with pytest.raises(FovealError, match=f"a.pth: damaged.*{reason}"):
        read_state_dict(path)


@FORMATS
def test_a_file_cut_anywhere_is_damaged(zipped, tmp_path):
    content = (path := save({"weight": torch.ones(3)}, tmp_path / "a.pth", zipped)).read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(FovealError, match=r"a\.pth: damaged"):
            read_state_dict(path)


@pytest.mark.parametrize("name", [b"Float\\torage", b"Float\x00torage"])
def test_a_garbled_name_is_damage(name, tmp_path):
    path = save({"weight": torch.ones(3)}, tmp_path / "a.pth")
    path.write_bytes(path.read_bytes().replace(b"FloatStorage", name))
    with pytest.raises(FovealError, match=r"a\.pth: damaged"):
        read_state_dict(path)


def test_a_photo_is_not_a_checkpoint():
    with pytest.raises(FovealError, match="not a checkpoint"):
        read_state_dict(PHOTO)


@FORMATS
@pytest.mark.parametrize("function", [os.mkdir, os.system, eval, Path, torch.save, sgd, np.load])
def test_any_other_callable_is_refused_without_effect(function, zipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    argument = {os.system: "mkdir ran", eval: "open('ran', 'w')"}.get(function, "ran")
    path = save({"state_dict": {"a": torch.ones(1)}, "extra": Call(function, argument)}, Path("a.pth"), zipped)
    with pytest.raises(FovealError, match=rf"^a\.pth: holds Python objects \(.*\.{function.__name__}\)"):
        read_state_dict(path)
    assert os.listdir() == ["a.pth"]


@FORMATS
def test_a_whole_network_is_refused_by_its_class(zipped, tmp_path):
    with pytest.raises(FovealError, match=r"holds Python objects \(.*Conv2d\).*state_dict\(\)"):
        read_state_dict(save(nn.Conv2d(1, 1, 1), tmp_path / "a.pth", zipped))


@pytest.mark.parametrize("instructions", [b"cthis\ns\n", b"(ithis\ns\n", b"\x8c\x04this\x8c\x01s\x93"])
def test_a_named_module_is_not_even_imported(instructions, tmp_path):
    (path := tmp_path / "a.pth").write_bytes(old_file(b"\x80\x04" + instructions + b"."))
    with pytest.raises(FovealError, match=r"holds Python objects \(this\.s\)"):
        read_state_dict(path)
    assert "this" not in sys.modules


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are set as Linux takes them")
def test_fuzzing_gives_weights_or_a_message_within_limits(tmp_path):
    # torch.save puts memory addresses in the file, so each run would fuzz other bytes.
    weights = OrderedDict(
        matrix=tensor(Storage(6), 0, (2, 3), (3, 1)),
        part=tensor(Storage(6, view=("2", 2, 4)), 1, (2,), (2,)),
        parameter=Call(torch._utils._rebuild_parameter, tensor(Storage(2, "1"), 1, (), ()), True, OrderedDict()),
    )
    saved = {"args": argparse.Namespace(lr=0.1, gpus={0, 1}), "best": np.float64(0.8), "net": weights}
    (path := tmp_path / "a.pth").write_bytes(old_file(saved, SIX | {"1": [6, 7]}))
    outcomes = json.loads(python(Path(__file__).with_name("fuzz_checkpoints.py"), path, 2000).stdout)
    assert outcomes.keys() == {"read", "damaged, or not", "holds Python objects", "holds too many"}
