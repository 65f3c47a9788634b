"""A run's folder: who may write to it, and how a new run takes the place of an old one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from foveal import distributed, files
from foveal.caller import option
from foveal.errors import FovealError, UsageError, first_line
from foveal.files import CHECKPOINT_FILE, FIGURE_FILES, MODEL_FILE, RUN_FILES

LOCK_FILE, STAGING_FOLDER = ".foveal-lock", ".foveal-next"


class RunFolder:
    """Where a run's files go. Only the first process touches them.

    A run that replaces another writes into a hidden folder until it ends with a model, so the old run stays whole.
    """

    def __init__(self, path: Path, *, is_staged: bool) -> None:
        self.path, self.is_staged = path, is_staged

    def file(self, name: str) -> Path:
        return self.path / STAGING_FOLDER / name if self.is_staged else self.path / name

    def replace_old_run(self) -> None:
        """Move the staged files into place. The checkpoint goes last, so that a resumed run finishes the move."""
        if self.is_staged and distributed.rank() == 0:
            try:
                for name in FIGURE_FILES:
                    with suppress(OSError):  # on Windows, a file that is open in another program
                        (self.path / name).unlink()
                if self.file(MODEL_FILE).exists():
                    self.file(MODEL_FILE).replace(self.path / MODEL_FILE)
                self.file(CHECKPOINT_FILE).replace(self.path / CHECKPOINT_FILE)
            except OSError as error:
                cure = f"Close what uses it, and go on with {option('resume', True)}."
                raise FovealError(f"{self.path}: its run cannot be replaced ({first_line(error)}). {cure}") from error
            shutil.rmtree(self.path / STAGING_FOLDER, ignore_errors=True)
        self.is_staged = False


@contextmanager
def claim_run_folder(path: Path, *, resume: bool, overwrite: bool, model_file: Path | None) -> Iterator[RunFolder]:
    """Lock the folder against other runs. Fails rather than lose a file that the user has not given up.

    Args:
        model_file: The file that the run starts from, if any.
    """
    if resume and overwrite:
        raise UsageError(f"Give {option('resume', True)} or {option('overwrite', True)}, not both.")
    with ExitStack() as stack:

        def claim() -> bool:
            stack.enter_context(_locked(path))
            return _prepare(path, resume=resume, overwrite=overwrite, model_file=model_file)

        yield RunFolder(path, is_staged=distributed.on_rank_zero(claim))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    if path.exists() and not path.is_dir():
        raise FovealError(f"{path}: is a file. Give a folder as {option('out')}.")
    is_new, lock = not path.exists(), filelock.FileLock(path / LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise FovealError(f"{path}: another run is training here. Choose another {option('out')}.") from error
    except OSError as error:
        raise FovealError(f"{path}: cannot be written ({first_line(error)}). Choose another place.") from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            if is_new and os.listdir(path) in ([LOCK_FILE], []):  # a run that never began leaves no folder
                (path / LOCK_FILE).unlink(missing_ok=True)
                path.rmdir()


def _prepare(path: Path, *, resume: bool, overwrite: bool, model_file: Path | None) -> bool:
    """Check the folder, and return whether the run's files are to be staged."""
    files.remove_partial_files(path)
    has_checkpoint = (path / CHECKPOINT_FILE).is_file()
    if resume and (path / STAGING_FOLDER / CHECKPOINT_FILE).is_file():
        return True
    if resume and has_checkpoint:
        return False
    files.refuse_overwriting([path / MODEL_FILE], [model_file] if model_file else [])
    taken = [name for name in RUN_FILES if os.path.lexists(path / name)]
    if foreign := [] if has_checkpoint else [name for name in taken if name != MODEL_FILE]:
        raise FovealError(
            f"{path / foreign[0]}: this is no run's file, so foveal will not replace it. "
            f"Move it, or choose another {option('out')}."
        )
    if taken and not overwrite:
        go_on = f", go on with {option('resume', True)}" if has_checkpoint else ""
        raise FovealError(
            f"{path}: already holds a run. Choose another {option('out')}{go_on}, "
            f"or replace it with {option('overwrite', True)}."
        )
    shutil.rmtree(path / STAGING_FOLDER, ignore_errors=True)
    return bool(taken)
