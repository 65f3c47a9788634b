import json
import os
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest
import torch
from hypothesis import settings
from support import shapes, tiny_classifier, tiny_detector

import foveal
from foveal.cli import run

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A folder that all of pytest-xdist's workers see, so that they train and compile each model once."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session", autouse=True)
def _own_cache(shared_folder):
    os.environ["FOVEAL_CACHE"] = str(shared_folder / "cache")


@pytest.fixture(scope="session", autouse=True)
def _deprecations_fail_subprocesses():
    """pytest's own filters reach only this process."""
    kinds = ("DeprecationWarning", "PendingDeprecationWarning", "FutureWarning")
    os.environ["PYTHONWARNINGS"] = ",".join(f"error::{kind}" for kind in kinds)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real():
    """The folder of third parties' data and checkpoints, which are not ours to distribute."""
    if not (folder := os.environ.get("FOVEAL_TEST_DATA")):
        pytest.skip("FOVEAL_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def command(capsys):
    """Run the command in this process."""

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        rows = [json.loads(line) for line in out.splitlines()] if "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, rows=rows)

    return call


@pytest.fixture(scope="session")
def boxes_data(tmp_path_factory):
    return shapes(tmp_path_factory.mktemp("boxes"), "detect", train=64, val=24)


@pytest.fixture(scope="session")
def classes_data(tmp_path_factory):
    return shapes(tmp_path_factory.mktemp("classes"), "classify", train=64, val=24)


def train_once(data, out, **options):
    with filelock.FileLock(out.with_suffix(".lock")):
        return foveal.train(data, out=out, resume=True, **options)


@pytest.fixture(scope="session")
def detector_run(boxes_data, shared_folder):
    return train_once(boxes_data, shared_folder / "detector", epochs=30, **tiny_detector)


@pytest.fixture(scope="session")
def classifier_run(classes_data, shared_folder):
    return train_once(classes_data, shared_folder / "classifier", epochs=25, **tiny_classifier)


@pytest.fixture(scope="session")
def detector(detector_run):
    return detector_run.model


@pytest.fixture(scope="session")
def classifier(classifier_run):
    return classifier_run.model
