import subprocess
import sys
from pathlib import Path


def test_after_the_warm_up_no_input_compiles_anything():
    assert (
        subprocess.check_output(
            [sys.executable, Path(__file__).with_name("late_compiles.py")], text=True
        )
        == "True []\n"
    )


def test_importing_and_asking_for_help_load_nothing_heavy():
    program = (
        "import sys, bitbandit.cli.main; print({'numpy', 'numba', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
