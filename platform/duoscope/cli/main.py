"""The `duoscope` command. Modules are imported inside each command, so that `--help` is quick."""

import io
import signal
import sys
from importlib import import_module

import typer

from duoscope.cli import building, checking, cluster, erasing, querying, registry
from duoscope.errors import DuoscopeError, redacted
from duoscope.host.workspace import disk_errors

app = typer.Typer(
    help="From medical images and captions to a tuned, tracked and served classifier and search engine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(checking.app)
app.add_typer(building.app)
app.add_typer(querying.app)
app.add_typer(registry.app)
app.add_typer(erasing.app)
app.add_typer(cluster.app)


def stop_gently() -> None:
    """A scheduler's stop, or a closed terminal, tidies up as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def main() -> None:
    stop_gently()
    import_module("duoscope.host.startup")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that cannot show a caption
    try:
        with disk_errors():
            app(prog_name="duoscope")
    except DuoscopeError as error:
        print(f"Error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(2)
