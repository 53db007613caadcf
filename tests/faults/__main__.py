"""Replay one fault schedule, printing each event."""

import argparse

from tests.faults.schedule import run

parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
parser.add_argument("seed", type=int)
run(parser.parse_args().seed, show=print)
print("every promise held")
