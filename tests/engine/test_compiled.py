"""The cache of compiled code, on a small package of its own, a process at a time."""

import os
import pickle
import subprocess
import sys

import pytest

from berkson.engine.compiled_loss import loss_and_residuals

FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "parts.py": """
from berkson.engine.compiled import inlined, kernel
from toy.constants import STEP

@inlined
def stepped(x):
    return x + STEP

@kernel
def doubled(x):
    return 2 * stepped(x)
""",
    "loops.py": """
from berkson.engine.compiled import kernel
from toy import parts

@kernel
def answer(x):
    return parts.doubled(x)
""",
}
REPORT = (
    "from toy.loops import answer; print(answer(10), len(answer.dispatcher().stats.cache_hits))"
)


@pytest.fixture
def run(tmp_path):
    """Gives the kernel's answer, and whether it came from the cache."""
    (tmp_path / "toy").mkdir()
    for name, text in FILES.items():
        (tmp_path / "toy" / name).write_text(text)

    def run(before=""):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", f"{before}\n{REPORT}"]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment)
        return tuple(map(int, printed.split()))

    return run


def test_an_edit_two_imports_away_is_noticed(run, tmp_path):
    assert [run(), run()] == [(22, False), (22, True)]
    n_files = len(list(tmp_path.rglob("*.nb?")))
    (tmp_path / "toy" / "constants.py").write_text("STEP = 2\n")
    assert run() == (24, False)
    assert len(list(tmp_path.rglob("*.nb?"))) == n_files


def test_a_damaged_cache_is_rebuilt(run, tmp_path):
    run()
    for path in tmp_path.rglob("*.nbi"):
        path.write_bytes(b"")
    assert run() == (22, False)
    for path in tmp_path.rglob("*.nbc"):  # still a valid pickle
        content = path.read_bytes()
        path.write_bytes(content[:200] + bytes(1000) + content[1200:])
    assert [run(), run()] == [(22, False), (22, True)]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
def test_a_full_disk_only_costs_time(run):
    assert run("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (2000, 2000))") == (22, False)
    assert run() == (22, False)


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(loss_and_residuals)) is loss_and_residuals
