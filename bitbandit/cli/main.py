"""Parsing the command line, and turning refusals into one-line errors."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from bitbandit.cli import arguments
from bitbandit_protocol.errors import Refusal


def main(argv: Sequence[str] | None = None) -> None:
    # Our matrices are small, and idle BLAS threads would spin on the cores that rounds need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(
        prog="bitbandit", description="Contextual bandits over links too thin to carry the actions."
    )
    arguments.add_commands(
        parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    )
    options = parser.parse_args(argv)
    module, function = options.run.split(":")
    try:
        getattr(import_module(f"bitbandit.cli.{module}"), function)(options)
    except (Refusal, OSError) as error:
        print(f"bitbandit: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
