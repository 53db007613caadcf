"""Running a command, and turning refusals into one-line errors."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from bitbandit.cli.commands import commands
from bitbandit_protocol.errors import Refusal


def main(argv: Sequence[str] | None = None) -> None:
    # Our matrices are small, and idle BLAS threads would spin on the cores that rounds need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        # Click's own `main` would report any EOFError, such as a truncated file's, as Ctrl-C.
        with commands.make_context("bitbandit", words) as context:
            commands.invoke(context)
    except click.exceptions.Exit as stop:
        sys.exit(stop.exit_code)
    except click.ClickException as error:
        _refuse(error.format_message())
    except (Refusal, OSError) as error:
        _refuse(str(error))
    except ModuleNotFoundError as error:
        _refuse(f"this needs {error.name}, which is in the full install: pip install .")
    except KeyboardInterrupt:
        sys.exit(130)


def _refuse(reason: str) -> NoReturn:
    print(f"bitbandit: error: {reason}", file=sys.stderr)
    sys.exit(2)
