"""The command line. Each command is one thin module that imports the heavy libraries only when it runs."""

import io
import re
import sys
import warnings
from typing import Any

import click

from saddlecast import __version__
from saddlecast._core.outcome import ComputationError

from . import audit, demo, evaluate_network, export, figures, forecast, predict, train, train_network, verify

_COMMANDS = [
    one.command
    for one in (demo, forecast, figures, train, predict, audit, export, train_network, evaluate_network, verify)
]
_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True}


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Lists the commands in the order given, and turns errors and warnings into plain lines."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):  # Redirected on Windows, they would be in a code page without Greek.
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # Click ends quietly when the reader of standard output has gone.
            except (ValueError, TypeError, OSError, ModuleNotFoundError) as error:
                raise _BadInput(str(error)) from error
            except ComputationError as error:
                raise click.ClickException(str(error)) from error
            except (MemoryError, RuntimeError) as error:
                # PyTorch's allocators raise RuntimeError.
                if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
                    raise
                detail = str(error).partition("\n")[0]
                raise click.ClickException(f"Out of memory; try a smaller job. {detail}".strip()) from error


@click.group(cls=_Commands, commands=_COMMANDS, context_settings=_SETTINGS)
@click.version_option(__version__)
def main() -> None:
    """Adversarial training that you can see coming: forecast it, check it, plan it, run it."""
