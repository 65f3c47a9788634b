"""foveal as a guest in someone's process, and on machines other than this one, which are simulated."""

import ntpath
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from support import PHOTO, lay_out, python, shapes, tiny_classifier

import foveal
from foveal import caller, distributed, machine
from foveal.amp import has_bfloat16
from foveal.data import pairing, walk


def test_a_forked_child_predicts(classifier):
    code = f"""
import os, signal, sys, warnings, foveal
warnings.filterwarnings("ignore", ".*use of fork")
models = [foveal.load({str(classifier)!r}, backend=backend) for backend in ("openvino", "torch")]
def predict():
    return [[each.class_ids[0] for each in [model({str(PHOTO)!r}), *model([{str(PHOTO)!r}] * 8)]] for model in models]
wanted = predict()
if not (child := os.fork()):
    signal.alarm(60)
    sys.exit(predict() != wanted)
print(os.waitpid(child, 0)[1], predict() == wanted)
"""
    assert python("-c", code, OMP_NUM_THREADS=2).stdout == "0 True\n"


def test_threads_share_a_model_that_is_not_compiled_yet(classifier, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path))
    model = foveal.load(classifier, backend="onnxruntime")
    with ThreadPoolExecutor(4) as pool:
        assert len({tuple(found.scores) for found in pool.map(model, [PHOTO] * 4)}) == 1


def test_running_out_of_memory_is_one_line(classifier, classes_data, tmp_path):
    arguments = ["train", str(classes_data), "--model", str(classifier), "--out", str(tmp_path), "--size", "4096"]
    code = f"""
import resource, sys, psutil, foveal.cli, foveal.training.train
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 2**30] * 2)
sys.exit(foveal.cli.run({arguments}))
"""
    done = python("-c", code, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("There is not enough memory for this. Try a smaller --")


def test_the_callers_process_is_left_as_it_was(tmp_path):
    """It runs as one process of someone's torchrun job, whose process group foveal must not touch."""
    data = shapes(tmp_path / "data", "classify", train=4, val=2)
    code = f"""
import ctypes, gc, logging, os, random, signal, warnings
import cv2, matplotlib.figure, numpy, onnxscript, openvino, timm, torch, torch._dynamo
class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "abcdefghij"]
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = MallocInfo
def state():
    mapped_before, block = libc.mallinfo2().e, numpy.empty(2**30, numpy.uint8)
    return dict(
        maps_large_blocks=libc.mallinfo2().e > mapped_before,
        random=(torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()),
        threads=torch.get_num_threads(),
        group=torch.distributed.is_initialized(),
        opencv=cv2.utils.logging.getLogLevel(),
        loggers=[logging.getLogger(name).level for name in ("timm", "matplotlib", "bs4.dammit", "onnxscript")],
        filters=[each for each in warnings.filters if "Bomb" in str(each)],
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        collector=(gc.isenabled(), gc.get_threshold()),
        environment={{name: value for name, value in os.environ.items() if name.startswith(("OPENCV", "MPL"))}},
    )
before = state()
import foveal
run = foveal.train({str(data)!r}, out={str(tmp_path / "run")!r}, epochs=1, **{tiny_classifier})
print(len(foveal.evaluate(run, {str(data)!r}).samples), len(foveal.predict(run, {str(data)!r})))
after = state()
print([name for name in before if before[name] != after[name]])
"""
    assert python("-c", code, WORLD_SIZE=2, RANK=1, LOCAL_WORLD_SIZE=2).stdout == "2 6\n[]\n"


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/job", "job/cpu.max": "max 100000", "cpu.max": "150000 100000", "job/memory.max": "1073741824"},
        {
            "own": "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1",
            "cpu/cpu.cfs_quota_us": "200000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1073741824",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_count(files, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_CGROUP_ROOT", lay_out(tmp_path, files))
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    assert (machine.cpu_count(), machine.memory_bytes()) == (2, 2**30)


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(machine, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(machine, "_runs_kernels", machine._runs_kernels.__wrapped__)
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)


def test_a_gpu_without_kernels_gives_way_to_the_cpu(one_gpu, classifier, monkeypatch, capsys):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", no_kernels)
    assert foveal.load(classifier).backend == "openvino" and "no kernel image" in capsys.readouterr().err


def test_more_processes_than_gpus_are_refused(one_gpu, monkeypatch):
    for name, value in {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "LOCAL_RANK": 1}.items():
        monkeypatch.setenv(name, str(value))
    with caller.as_command(), pytest.raises(foveal.FovealError, match="1 GPUs for 2 processes"):
        machine.cuda_device()


def test_windows_is_not_asked_for_nccl(one_gpu, monkeypatch):
    backends = []
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(torch.distributed, "init_process_group", backends.append)
    monkeypatch.setattr("atexit.register", lambda _: None)
    distributed.init_process_group()
    assert backends == ["gloo"]


@pytest.mark.parametrize("written", ["images/val/a.jpg", "images\\val\\a.jpg", "/home/someone/images/val/a.jpg"])
def test_windows_finds_label_paths_with_either_slash(written, monkeypatch):
    for module in (pairing, walk):
        monkeypatch.setattr(module, "os", SimpleNamespace(path=ntpath, sep="\\"))
    index = pairing.ImageIndex(["C:\\data\\images\\train\\a.jpg", "C:\\data\\images\\val\\a.jpg"], lambda _: None)
    assert index.pair_names([written], "C:\\data\\boxes.csv")[written] == "C:\\data\\images\\val\\a.jpg"


def test_apple_silicon_trains_on_its_gpu_and_emulates_no_bfloat16(monkeypatch):
    monkeypatch.setattr(machine, "cuda_device", lambda: None)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert machine.training_device() == "mps" and not has_bfloat16(torch.device("cpu"))
