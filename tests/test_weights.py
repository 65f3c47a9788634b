"""The shipped detectors, their tags, and DINOv2 from the hub."""

import io

import numpy as np
import pytest
import timm
import torch
from support import ASTRONAUT, PHOTO, ROOT, element, lay_out, read_card, scramble_norms, shapes, voc

import foveal
from foveal.models.dinov2 import DINOV2, DINOv2Encoder
from foveal.training.feature_cache import FeatureCache
from foveal.training.initial_model import initial_model
from foveal.weights import hub
from foveal.weights.resolve import resolve
from foveal.weights.tags import SHIPPED_FOLDER

SHIPPED = ["foveal-n", "foveal-s", "foveal-l"]


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_weights_find_the_cat_and_the_person_under_both_tags(name):
    """VOC numbers them 7 and 14, and COCO 15 and 0."""
    as_coco, as_voc = (foveal.load(tag, backend="torch")([PHOTO, ASTRONAUT]) for tag in (name, f"{name}.voc"))
    assert [(found.labels[0], found.class_ids[0]) for found in as_coco] == [("cat", 15), ("person", 0)]
    assert [(found.labels[0], found.class_ids[0]) for found in as_voc] == [("cat", 7), ("person", 14)]
    for first, second in zip(as_coco, as_voc, strict=True):
        np.testing.assert_allclose(first.boxes[0], second.boxes[0], atol=1e-2)


def test_the_voc_tag_has_vocs_names_in_vocs_order():
    names = (
        "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant"
    )
    assert resolve("foveal-s.voc").read().card.classes == (*names.split(), "sheep", "sofa", "train", "tvmonitor")
    rows = [foveal.create(name, pretrained=True).heads[0].logits.weight for name in ("foveal-n.voc", "foveal-n.coco")]
    assert torch.equal(rows[0][[0, 10, 17, 19]], rows[1][[4, 60, 57, 62]])


@pytest.mark.parametrize("model", ["foveal-n", "foveal-n.voc"])
def test_fine_tuning_reuses_classes_in_either_spelling(model, tmp_path):
    labels = voc(*(element(name, [5, 5, 50, 50]) for name in ("Motorbike", "couch", "gnome")))
    dataset = foveal.read_dataset(lay_out(tmp_path, {"a.jpg": None, "a.xml": labels}))
    new = initial_model(resolve(model), dataset, {}, pretrained=True).network.heads[1].logits.weight
    old = foveal.create("foveal-n", pretrained=True).heads[1].logits.weight
    assert torch.equal(new[:2], old[[3, 57]]) and not (new[2] == old).all(1).any()


def test_the_shipped_files_name_their_sources_and_fit_the_wheel():
    for name in SHIPPED:
        card = read_card(SHIPPED_FOLDER / f"{name}.safetensors")
        assert all(word in card.origin + card.licence for word in ("DETR", "VOC", "COCO", "Flickr8k", "model-labelled"))
    assert sum(file.stat().st_size for file in (ROOT / "src").rglob("*.safetensors")) < 39e6


def test_a_mistyped_tag_gets_a_suggestion():
    with pytest.raises(foveal.UsageError, match=r"Did you mean 'foveal-s\.coco'"):
        foveal.load("foveal-s.cocoa")


def test_other_weights_than_the_pinned_ones_are_refused(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(b"other weights")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(tmp_path / "model.safetensors"))
    with pytest.raises(foveal.FovealError, match="checksum"):
        foveal.create("foveal-l", pretrained=True)


def test_the_encoder_gives_timms_tokens():
    theirs, ours = timm.create_model(DINOV2, pretrained=True, img_size=(56, 84)).eval(), DINOv2Encoder()
    ours.vit.load_state_dict(hub.dinov2_state_dict())
    images = torch.randn(1, 3, 64, 96)
    wanted = theirs.forward_features(torch.nn.functional.interpolate(images, (56, 84), mode="bilinear"))[0, 1:]
    for _ in range(2):
        torch.testing.assert_close(ours(images)[0, -384:].flatten(1).T, wanted.detach(), atol=1e-3, rtol=1e-3)
        ours.fix_input_size(96, 64)


def test_mobilenet_detectors_reproduce_timms_features(monkeypatch):
    theirs, images = scramble_norms(timm.create_model("mobilenetv1_100", num_classes=0)), 50 * torch.randn(1, 3, 64, 64)
    monkeypatch.setattr("timm.create_model", lambda *_, **__: theirs)
    ours = foveal.create("ssd300-mobilenet", pretrained=True).backbone.eval()
    torch.testing.assert_close(ours[:2](images), theirs.blocks[0](theirs.bn1(theirs.conv_stem(images))))
    torch.testing.assert_close(ours(images), theirs.forward_features(images))


def test_the_feature_cache_computes_an_image_once_and_stays_within_its_slots():
    computed, file = [], io.BytesIO()
    cache = FeatureCache(lambda images: computed.append(int(images.max())) or images / 2, file, slots=2, slot_bytes=24)
    for value in (1, 2, 1, 3, 1, 2):
        image = torch.arange(12.0).view(1, 3, 2, 2) - 11 + value
        assert torch.equal(cache(image), image / 2)
    assert computed == [1, 2, 3, 2] and len(file.getvalue()) == 48


def test_foveal_l_fine_tunes_on_cached_features_into_a_whole_file(tmp_path, monkeypatch):
    data, forward, images = shapes(tmp_path / "data", "detect", train=8, val=4), DINOv2Encoder.forward, []
    monkeypatch.setattr(DINOv2Encoder, "forward", lambda self, batch: images.append(len(batch)) or forward(self, batch))
    run = foveal.train(data, out=tmp_path / "run", model="foveal-l", size=64, epochs=12, batch=8)
    assert run.best["ap50"] > 0.5
    assert sum(images) < 12 * 8 / 2

    pinned = hub.dinov2_state_dict()
    monkeypatch.delattr(hub, "dinov2_state_dict")
    torch.testing.assert_close(foveal.create(run).backbone.encoder.vit.state_dict(), pinned, atol=0, rtol=0)


def test_foveal_l_is_inspected():
    facts = foveal.inspect("foveal-l", PHOTO, size=64)
    assert [(level["stride"], level["global"]) for level in facts["levels"]] == [([s, s], True) for s in (8, 16, 32)]
    assert facts["answers"][0]["label"] == "cat" and len(facts["enlargement"]["units"]) == 6
