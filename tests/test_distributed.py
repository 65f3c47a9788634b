import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import python

import foveal


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    return python(*launcher, *arguments, CUDA_VISIBLE_DEVICES="").stdout


def test_two_processes_take_the_gradient_of_the_joined_batch(detector, boxes_data, tmp_path):
    arguments = Path(__file__).with_name("two_processes.py"), detector, boxes_data, tmp_path
    python(*arguments, CUDA_VISIBLE_DEVICES="")
    torchrun(*arguments)
    alone, *shares = (torch.load(tmp_path / f"{name}.pt") for name in ("0-of-1", "0-of-2", "1-of-2"))
    assert [each["images"] for each in (alone, *shares)] == [5, 3, 2]
    assert all(gradient.any() for name, gradient in alone["gradients"].items() if "heads.0" in name)
    for share in shares:
        torch.testing.assert_close(share["gradients"], alone["gradients"], atol=1e-5, rtol=1e-3)


def test_evaluation_and_prediction_count_each_image_once(detector, boxes_data, tmp_path):
    for file in sorted((boxes_data / "val").iterdir())[:14]:
        (tmp_path / file.name).symlink_to(file)
    facts = json.loads(torchrun("-m", "foveal", "eval", detector, tmp_path, "--json"))
    assert facts["images"] == 7
    assert facts["ap"] == pytest.approx(foveal.evaluate(detector, tmp_path, backend="openvino").metrics["ap"], abs=1e-6)
    lines = torchrun("-m", "foveal", "predict", detector, tmp_path, "--json").splitlines()
    assert sorted(json.loads(line)["source"] for line in lines) == sorted(map(str, tmp_path.glob("*.jpg")))


def test_two_processes_learn_what_the_model_did_not_know(classifier, classes_data, tmp_path):
    """The classes have new names, so the class head starts afresh."""
    for split in ("train", "val"):
        (tmp_path / "data" / split).mkdir(parents=True)
        for name, other in [("box", "square"), ("round", "disc")]:
            (tmp_path / "data" / split / name).symlink_to(classes_data / split / other)
    arguments = "train", tmp_path / "data", "--model", classifier, "--out", tmp_path / "run", "--epochs", 5, "--json"
    facts = json.loads(torchrun("-m", "foveal", *arguments))
    assert facts["epochs"] == 5 and facts["best"]["top1"] > 0.9 and facts["best"]["images"] == 24


def test_a_lost_process_is_one_line_for_the_survivor(classifier, classes_data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    arguments = ["-m", "foveal", "train", classes_data, "--model", classifier, "--out", tmp_path, "--epochs", "500"]
    first, second = (
        subprocess.Popen(
            [sys.executable, *arguments],
            env=shared | {"RANK": rank, "CUDA_VISIBLE_DEVICES": ""},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    )
    with first, second:
        try:
            next(line for line in first.stderr if line.startswith("Epoch"))
        finally:
            second.kill()
        rest = first.stderr.read()
    assert first.returncode == 1 and "Another process was lost" in rest and "Traceback" not in rest
