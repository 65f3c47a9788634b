"""The command: parse, call the API, print."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from foveal.errors import FovealError, UsageError, first_line
from foveal.parallel import world_size
from foveal.progress import complain


def main() -> NoReturn:
    # Imports and tracing make millions of lasting objects. Searching them for cycles, now or at exit, costs seconds.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status: 1 for bad input, 2 for a wrong call, 130 after Ctrl-C."""
    from cyclopts import CycloptsError

    from foveal.cli.verbs import app

    try:
        status: int | None = app(list(arguments), print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        complain(" ".join(str(error).split()))
        return 2
    except FovealError as error:
        complain(error)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        complain(f"{error.filename or 'foveal'}: {first_line(error)}.")
        return 1
    except RuntimeError as error:
        if world_size() == 1 or not any(library in str(error).lower() for library in ("gloo", "nccl")):
            raise
        complain("Another process was lost. Start all of them again; a training run goes on with --resume.")
        return 1
    return status or 0
