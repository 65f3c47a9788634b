import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ASTRONAUT, PHOTO, scene

import foveal
from foveal.compile.cuda_graphs import padded_batch_size
from foveal.compile.torch_engine import select_candidates_on_device
from foveal.nms import select_candidates
from foveal.parallel import thread_map

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@given(st.integers(0, 999), st.sampled_from([0, 0.7, 1]), st.sampled_from([20, 1000]))
def test_candidates_are_the_same_on_the_device(seed, conf, cap):
    """Runs on a GPU if there is one, and otherwise checks the same code on the CPU."""
    torch.manual_seed(seed)
    boxes, scores = torch.rand(3, 60, 4), torch.rand(3, 60, 2) * torch.tensor([1, 0.5, 1]).view(3, 1, 1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with pytest.MonkeyPatch.context() as patch:
        for module in ("nms", "compile.torch_engine"):
            patch.setattr(f"foveal.{module}.MAX_CANDIDATES", cap)
        for row, found in enumerate(select_candidates_on_device(boxes.to(device), scores.to(device), conf)):
            assert len(found.scores) <= cap
            np.testing.assert_equal(
                tuple(found), tuple(select_candidates(boxes[row].numpy(), scores[row].numpy(), conf))
            )


def test_batches_are_padded_by_little():
    assert [padded_batch_size(count) for count in (1, 3, 8, 9, 36, 41, 64)] == [1, 4, 8, 16, 40, 48, 64]


@needs_cuda
@pytest.mark.parametrize("count", [1, 3, 70])
def test_the_gpu_agrees_with_the_cpu(count, detector, monkeypatch):
    images = [scene(np.random.default_rng(seed), 2)[0] for seed in range(count)]
    model = foveal.load(detector)
    assert model.backend == "torch"
    monkeypatch.setattr("foveal.machine.cuda_device", lambda: None)
    for found, wanted in zip(model(images), foveal.load(detector, backend="torch")(images), strict=True):
        assert found.scores[0] == pytest.approx(wanted.scores[0], abs=0.02)
        assert abs(found.boxes - wanted.boxes[0]).max(1).min() < 2


@needs_cuda
@pytest.mark.parametrize("name", ["foveal-n", "foveal-s", "foveal-l"])
def test_the_shipped_detectors_agree_with_the_cpu(name, monkeypatch):
    on_gpu = foveal.load(name)([PHOTO, ASTRONAUT])
    monkeypatch.setattr("foveal.machine.cuda_device", lambda: None)
    for found, wanted in zip(on_gpu, foveal.load(name, backend="torch")([PHOTO, ASTRONAUT]), strict=True):
        assert (found.labels[0], found.scores[0]) == (wanted.labels[0], pytest.approx(wanted.scores[0], abs=0.02))
        assert found.boxes[0] == pytest.approx(wanted.boxes[0], abs=2)


@needs_cuda
def test_threads_capture_graphs_of_several_models_at_once(detector):
    images = [scene(np.random.default_rng(seed), 2)[0] for seed in range(12)]
    wanted = [len(found) for found in foveal.load(detector)(images)]
    counts = thread_map(lambda count: [len(found) for found in foveal.load(detector)(images[:count])], range(7, 13))
    assert list(counts) == [wanted[:count] for count in range(7, 13)]


@needs_cuda
def test_training_uses_the_gpu(detector, boxes_data, tmp_path, capsys):
    assert foveal.train(boxes_data, out=tmp_path, model=detector, epochs=3).history[-1]["ap50"] > 0.7
    assert "on cuda" in capsys.readouterr().err
