"""Run the named benchmarks, or all of them, and print each as Markdown tables."""

import argparse
import os
from importlib import import_module

NAMES = (
    "regret",
    "fleets",
    "roads",
    "reward_budget",
    "catalogue",
    "speed",
    "rest",
    "growth",
    "round_trip",
    "features",
    "drift",
    "seasons",
    "logs",
    "lossy",
    "thin_link",
    "sites",
    "fuzz",
    "faults",
    "kills",
    "soak",
    "memory",
    "replicas",
    "dashboard",
)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    for name in parser.parse_args().names or NAMES:
        module, titles = import_module(f"benchmarks.{name}"), None
        print(f"\n## {name}: {module.__doc__.splitlines()[0]}")
        for row in module.measure():
            if list(row) != titles:
                titles = list(row)
                print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


if __name__ == "__main__":
    main()
