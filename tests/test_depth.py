"""Images of more than 8 bits keep their contrast, and a model sees equal values alike in every image."""

import cv2
import numpy as np
import pytest
from PIL import Image
from support import ROOT, tiny_classifier

import foveal

RAMP = np.tile(np.linspace(0, 1, 200), (40, 1))


@pytest.mark.parametrize(
    ("low", "high", "dtype", "name"),
    [
        (0, 1023, np.uint16, "a.png"),
        (0, 4095, np.uint16, "a.pgm"),
        (29315, 30815, np.uint16, "a.tif"),
        (-1000, 3000, np.int32, "a.tif"),
        (-5.5, 36.6, np.float32, "a.tif"),
    ],
)
def test_a_ramp_keeps_its_levels_despite_a_dead_pixel(low, high, dtype, name, tmp_path):
    values = (low + (high - low) * RAMP).astype(dtype)
    values[9, 100] = np.nan if dtype is np.float32 else 0
    Image.fromarray(values).save(tmp_path / name)
    for source in (tmp_path / name, values):
        assert abs(foveal.read_image(source)[0, :, 0] - 255 * RAMP[0]).max() < 2


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_twelve_bit_colour(name, tmp_path):
    colours = np.dstack([RAMP, 1 - RAMP, 0 * RAMP])
    cv2.imwrite(tmp_path / name, (4095 * colours[..., ::-1]).astype(np.uint16))
    assert abs(foveal.read_image(tmp_path / name) - 255 * colours).max() < 2


def test_classes_that_differ_only_in_temperature(tmp_path):
    random = np.random.default_rng(0)
    for name, level in [("cold", 29400), ("warm", 30200)]:
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in range(20):
            values = cv2.resize(random.integers(level, level + 300, (6, 6)).astype(np.uint16), (48, 48))
            Image.fromarray(values).save(tmp_path / "set" / name / f"{number}.tif")
    run = foveal.train(tmp_path / "set", out=tmp_path / "run", epochs=15, **tiny_classifier)
    for model in (foveal.load(run, backend="torch"), foveal.load(foveal.export(run, out=tmp_path / "a.onnx"))):
        assert model.card.preprocessing.levels == pytest.approx((29400, 30500), abs=40)
        assert foveal.evaluate(model, tmp_path / "set", split="train").metrics["top1"] == 1


def test_a_model_stored_before_levels_keeps_its_answers():
    model = foveal.load(ROOT / "tests/stored/1", backend="torch")
    values = (29315 + 9000 * RAMP).astype(np.uint16)
    assert model(values).scores == pytest.approx(model((values / 257).round().astype(np.uint8)).scores)
