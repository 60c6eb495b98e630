"""The commands put together, with one way to end for errors, signals and closed pipes.

Each command imports what it needs when it runs, so that --help and completion are instant.
"""

import errno
import functools
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

from berkson import __version__
from berkson.cli import demo, descend, evaluate, export, fit, predict, scorecard, show, table
from berkson.cli.console import complain, notify
from berkson.errors import ConvergenceError, InputError, SeparationWarning

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)

app = typer.Typer(
    no_args_is_help=True,
    # Rich would double the time that --help takes.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={
        "help_option_names": ["-h", "--help"],
        # Their own default, None, makes Typer load its validators before a command's --help.
        "default_map": dict.fromkeys(["help", "install_completion", "show_completion"], False),
    },
)


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding, rather than dying at once, stops workers. A signal that nohup ignores stays so.
    for ending in signal.Signals:
        if ending.name in ("SIGTERM", "SIGHUP") and signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # On Windows, Typer would expand a quoted glob, and the * of a formula, into files' names.
    app(prog_name="berkson", windows_expand_args=False)


def _examples(lines: list[str]) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)  # \b: do not rewrap


def _print_version(asked: bool) -> None:
    if asked:
        print(f"berkson {__version__}")
        raise typer.Exit


@app.callback(epilog=_examples(["berkson demo", fit.EXAMPLES[0], predict.EXAMPLES[0]]))
def berkson(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Show the version and exit."),
    ] = False,
) -> None:
    """Logistic regression: exact by default, and fast."""


def _ending_cleanly(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: notify(str(message))
                warnings.simplefilter("ignore", SeparationWarning)  # The model's notices say it.
                command(**arguments)
            sys.stdout.flush()
        except (InputError, ConvergenceError) as error:
            complain(str(error))
            raise typer.Exit(1) from None
        except MemoryError:
            complain("There is not enough memory. Use fewer rows, columns or levels.")
            raise typer.Exit(1) from None
        except OSError as error:
            _discard_output()
            if error.errno in _CLOSED_PIPE:
                raise typer.Exit(141) from None  # as a shell reports it
            complain(str(error))
            raise typer.Exit(1) from None

    return guarded


def _discard_output() -> None:
    """Python flushes standard output as it exits, which would fail a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


for module in (demo, fit, predict, export, evaluate, show, table, scorecard, descend):
    name = module.__name__.rpartition(".")[2]
    app.command(name, epilog=_examples(module.EXAMPLES))(_ending_cleanly(getattr(module, name)))
