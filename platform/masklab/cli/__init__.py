"""The command line. Commands import their libraries as they run, so that help comes up at once."""

import atexit
import gc
import io
import logging
import signal
import sys
from typing import Annotated, NoReturn

import typer

import masklab
from masklab.cli import commands
from masklab.errors import OUT_OF_MEMORY, MaskLabError, is_out_of_memory

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, command in commands.COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Does masked modelling beat your GBDT? Sweep masked nets and boosted trees, and rank them.

    Start with: masklab compare adult
    """
    if version:
        print(f"masklab {masklab.__version__}")
        raise typer.Exit


def _complain(text: str) -> None:
    from masklab.cli.console import complain

    complain(text)


class _Teller(logging.Handler):
    """What the lower layers have to say: faults that they get past, and work that is kept."""

    def emit(self, record: logging.LogRecord) -> None:
        from masklab.cli.console import say

        say(record.getMessage(), "yellow" if record.levelno > logging.INFO else "")


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exits with 0 when done, 2 when the input is wrong, and 1 for anything else."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    atexit.register(gc.freeze)  # a last collection would take up to a second, to no purpose
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name need not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("masklab")
    log.handlers, log.propagate = [_Teller()], False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="masklab")
    except MaskLabError as error:
        _complain(f"Error: {error}")
        sys.exit(error.exit_status)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        _complain(f"Error: {OUT_OF_MEMORY}")
        sys.exit(1)
    except SystemExit as ending:
        if ending.code != 128 + signal.SIGINT:
            raise
        starts_over = (arguments or sys.argv[1:])[:1] in (["pretrain"], ["finetune"])
        again = " starts over" if starts_over else ", without --fresh, continues"
        _complain(f"Interrupted. Nothing finished is lost. The same command{again}.")
        sys.exit(1)
    sys.exit(0)
