"""Start Python in a process of its own."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbdist

ROOT = Path(__file__).parents[2]
BYTECODE = tempfile.TemporaryDirectory()
"""Where the processes share their bytecode, so that each imports quickly in any environment."""
atexit.register(BYTECODE.cleanup)


def start(*args, cwd=ROOT, **env):
    env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": BYTECODE.name}
    env = os.environ | {name: str(value) for name, value in env.items()}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *args], cwd=cwd, env=env, **options)


def finish(process):
    try:
        output = process.communicate(timeout=1800)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output.strip()


def run(*args, **options):
    return finish(start(*args, **options))


def install(folder):
    """Return the options for a process with a copy of nbdist, and a cache, of its own."""
    shutil.copytree(Path(nbdist.__file__).parent, folder / "nbdist")
    return {"cwd": folder, "NUMBA_CACHE_DIR": folder / "cache", "PYTHONPATH": folder}


def upgrade(folder):
    """Change a formula, so that a normal's log-density falls by 1."""
    callee = folder / "nbdist" / "kernels" / "special" / "elementary.py"
    callee.write_text(callee.read_text().replace("LOG_2PI = 1.", "LOG_2PI = 3."))
