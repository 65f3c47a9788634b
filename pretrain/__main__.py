"""Make foveal-l, foveal-s and foveal-n. Run the same command again to resume."""

from dataclasses import replace
from pathlib import Path

import cyclopts
import msgspec
import torch

from foveal import machine
from pretrain import teachers
from pretrain.recipe import Recipe, Settings
from pretrain.sources import Sources

SHIPPED_SOURCES = Path(__file__).with_name("sources.toml")


def main(
    data: Path,
    work: Path,
    *,
    sources: Path = SHIPPED_SOURCES,
    length: float = 1.0,
    compile: bool = False,
) -> None:
    """Train the three detectors, and leave them in WORK as the package ships them.

    Args:
        data: The folder that holds the folders of images and labels.
        work: The folder for model labels, checkpoints and the model files.
        sources: Which of those folders to use, with their weights and credits.
        length: The share of the shipped weights' steps to take.
        compile: Use torch.compile. That takes some minutes, and suits a full run on a GPU.
    """
    settings = Settings(compile=compile)
    teacher, students = (
        replace(stage, steps=max(1, round(length * stage.steps))) for stage in (settings.teacher, settings.students)
    )
    settings = replace(settings, teacher=teacher, students=students)
    device = torch.device(machine.cuda_device() or "cpu")
    torch.set_float32_matmul_precision("high")
    recipe = Recipe(data, msgspec.toml.decode(sources.read_bytes(), type=Sources), work, settings, device)
    recipe.run(lambda: teachers.load_detr(device))


cyclopts.run(main)
