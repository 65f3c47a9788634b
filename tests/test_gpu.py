import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import scene, tiny_detector

import foveal
from foveal.card import Decoding
from foveal.models.registry import new_card
from foveal.runtime.decode import decode
from foveal.runtime.engines import Wanted
from foveal.runtime.gpu import survivors

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@given(st.integers(0, 999), st.sampled_from([0, 0.7, 1]), st.booleans(), st.sampled_from([5, 300]))
def test_batched_suppression_changes_no_result(seed, conf, inclusive, limit):
    """Runs on a GPU if there is one, and otherwise checks the same code on the CPU."""
    torch.manual_seed(seed)
    corners, scores = torch.rand(3, 60, 2) - 0.1, torch.rand(3, 60, 2) * torch.tensor([1, 0.5, 1]).view(3, 1, 1)
    outputs = torch.cat([corners, corners + 0.1 + torch.rand_like(corners)], 2), scores
    wanted = Wanted(Decoding(conf=conf, inclusive=inclusive, limit=limit), [(40, 30), (640, 480), (9, 90)])
    device, card = "cuda" if torch.cuda.is_available() else "cpu", new_card("foveal-n", "ab")
    fewer = survivors(*(output.to(device) for output in outputs), wanted)
    for row, size in enumerate(wanted.sizes):
        found, whole = (
            decode([x[row].cpu().numpy() for x in each], size, card, wanted.decoding) for each in (fewer, outputs)
        )
        assert found.to_dict() == whole.to_dict()


@needs_cuda
@pytest.mark.parametrize("count", [1, 3, 70])
def test_the_gpu_agrees_with_the_cpu(count, detector):
    images = [scene(np.random.default_rng(seed), 2)[0] for seed in range(count)]
    model = foveal.load(detector)
    assert model.backend == "torch"
    for found, wanted in zip(model(images), foveal.load(detector, backend="openvino")(images), strict=True):
        assert found.scores[0] == pytest.approx(wanted.scores[0], abs=0.02)
        assert abs(found.boxes - wanted.boxes[0]).max(1).min() < 2


@needs_cuda
def test_training_uses_the_gpu(boxes_data, tmp_path, capsys):
    assert foveal.train(boxes_data, out=tmp_path, epochs=60, **tiny_detector).best["ap50"] > 0.7
    assert "on cuda" in capsys.readouterr().err
