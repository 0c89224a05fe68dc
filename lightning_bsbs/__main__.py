"""`bsbs`. It imports nothing heavy until it knows the command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_bsbs.errors import UsageError, suggest

COMMANDS = ("fit", "validate", "test", "predict", "export", "compare", "check")
HELP = Path(__file__).parent / "cli" / "help"


def main(args: list[str] | None = None) -> int:
    args = sys.argv[1:] if args is None else args
    # Otherwise NumPy's idle threads spin on the cores that torch needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may have signs that the console lacks
    try:
        return _run([part for arg in args for part in (arg.split("=", 1) if arg.startswith("--") else [arg])])
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        return 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


@contextmanager
def _importing() -> Iterator[None]:
    """A quarter of the time that torch and Lightning take to import goes to searching their modules for garbage."""
    first = "lightning" not in sys.modules
    if first:
        atexit.register(_end_quietly)  # before the libraries' handlers, so that it runs after them
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        gc.enable()


def _end_quietly() -> None:
    """Discard what is written to stderr as the interpreter ends.

    Extension modules report frozen objects as leaks then, and thawing those would add over a second to each command.
    """
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _run(args: list[str]) -> int:
    if not args or args[0] in ("-h", "--help"):
        print((HELP / "bsbs.txt").read_text(), end="")
        return 0 if args else 2
    command, *args = args
    if command not in COMMANDS:
        raise UsageError(f"There is no command {command!r}. {suggest(command, COMMANDS)}")
    if {"-h", "--help"} & set(args) and "all" not in args:
        print((HELP / f"{command}.txt").read_text(), end="")
        return 0
    if command == "export":
        with _importing():
            from lightning_bsbs.cli import export

        return export.main(args)
    if command == "predict":
        with _importing():
            from lightning_bsbs.cli import predict

        if predict.suffices(args):
            return predict.main(args)
    with _importing():
        from lightning_bsbs.cli import check, compare, run
        from lightning_bsbs.training.quiet import hide_advice

    hide_advice()
    if command == "check":
        return check.main(args)
    return compare.main(args) if command == "compare" else run.main(command, args)


if __name__ == "__main__":
    sys.exit(main())
