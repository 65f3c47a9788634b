"""The command: parse, call the API, print."""

import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from foveal import caller, distributed
from foveal.cli import process
from foveal.errors import FovealError, UsageError, first_line, memory_errors, needing_torch
from foveal.progress import log_local


def main() -> NoReturn:
    process.run_and_exit(lambda: run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run a command line. Returns the exit status: 1 if the job was not done, 2 for a wrong call, 130 if stopped."""
    with caller.as_command():
        from cyclopts import CycloptsError

        from foveal.cli.verbs import app

        try:
            with memory_errors("Close other programs, or give it less to do at once"), needing_torch():
                status: int | None = app(list(arguments), print_error=False, exit_on_error=False)
            sys.stdout.flush()
        except CycloptsError as error:
            log_local(re.sub(r"(?<=://)\S+", "...", " ".join(str(error).split())))  # a URL may hold a password
            return 2
        except FovealError as error:
            log_local(error)
            return 2 if isinstance(error, UsageError) else 1
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except OSError as error:
            log_local(f"{error.filename or 'foveal'}: {first_line(error)}.")
            return 1
        except RuntimeError as error:
            if distributed.world_size() == 1 or not any(name in str(error).lower() for name in ("gloo", "nccl")):
                raise
            log_local("Another process was lost. Start all of them again; a training run goes on with --resume.")
            return 1
    return status or 0
