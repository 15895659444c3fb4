"""The disk cache of compiled code, on a throwaway package that fresh processes import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import ppl_bayes

FILES = {
    "__init__": "",
    "base": "BASE = 1",
    "constants": "from .base import BASE\nOFFSET = 10 * BASE",
    "scales": "SCALE = 100",
    "unrelated": "LABEL = 'a'",
    "records": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int",
    "inner": """
from ppl_bayes.base.compiling import inlined
from toy import scales
from toy.constants import OFFSET

@inlined
def line(x):
    return scales.SCALE * x + OFFSET
""",
    "outer": """
from ppl_bayes.base.compiling import entry_point
from toy.inner import line
from toy.records import Pair

@entry_point
def answer(pair: Pair):
    return line(pair.a)
""",
}
CALL = """
from toy.outer import Pair, answer
import toy.unrelated
print(answer(Pair(1, 2)), "loaded" if answer.stats.cache_hits else "compiled")
"""
# Room for numba's index, which it writes first, but not for the code.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"


class Toy:
    def __init__(self, folder):
        self.folder, self.package = folder, folder / "toy"
        self.cache = self.package / "__pycache__"
        self.package.mkdir()
        for name, text in FILES.items():
            (self.package / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        file = self.package / f"{name}.py"
        file.write_text(file.read_text().replace(old, new))

    def run(self, first=""):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "XDG"))}
        environment["HOME"] = str(self.folder / "home")
        environment["PYTHONPATH"] = str(Path(ppl_bayes.__file__).parents[1])
        command = [sys.executable, "-B", "-c", first + CALL]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def test_the_cache_follows_the_files_that_a_function_draws_on_and_no_others(toy):
    assert toy.run() == "110 compiled"
    toy.edit("unrelated", "'a'", "'b'")
    assert toy.run() == "110 loaded"
    for name, old, new, expected in [
        ("base", "1", "2", 120),
        ("scales", "100", "300", 320),
        ("inner", "+", "-", 280),
        ("records", "a: int\n    b: int", "b: int\n    a: int", 580),
    ]:
        toy.edit(name, old, new)
        assert toy.run() == f"{expected} compiled"
    assert len(list(toy.cache.glob("*.nbc"))) == 1


def test_nowhere_to_write_only_costs_time(toy):
    # Permissions do not stop root, but a file in a folder's place does.
    toy.cache.touch()
    (toy.folder / "home").touch()
    assert toy.run() == toy.run() == "110 compiled"


def test_a_write_that_fails_midway_neither_raises_nor_revives_old_code(toy):
    assert toy.run() == "110 compiled"
    toy.edit("base", "1", "2")
    assert toy.run(FULL_DISK) == "120 compiled"
    assert [file.suffix for file in toy.cache.iterdir()] == [".nbi"]
    assert [toy.run(), toy.run()] == ["120 compiled", "120 loaded"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(toy, suffix):
    toy.run()
    (file,) = toy.cache.glob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:100])
    assert [toy.run(), toy.run()] == ["110 compiled", "110 loaded"]


def test_no_function_uses_numbas_own_cache():
    sources = Path(ppl_bayes.__file__).parent.rglob("*.py")
    assert not [file for file in sources if "cache=True" in file.read_text(encoding="utf-8")]
