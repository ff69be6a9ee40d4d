"""Entry points from Python into compiled code, kept on disk between runs.

Numba's own cache misses edits to a callee's file, and processes that start together can
cross the entries of its shared index. Here each entry is one file, written atomically and
named by everything that its machine code depends on.
"""

import contextlib
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, config, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
DIGEST = _digest([path.read_bytes() for path in _SOURCES], numba.__version__, sys.version)

# An entry point does not own its machine code.
_loaded: list[Any] = []


def is_ours(function: Any) -> bool:
    """Tell whether a function's source lies wholly in nbdist, so that `DIGEST` covers it."""
    return bool(function.__module__.partition(".")[0] == "nbdist")


def folder() -> Path:
    """Return the folder that holds this version's compiled code."""
    return Path(config.CACHE_DIR or user_cache_dir(), "nbdist", DIGEST)


def compiled(function: Any, args: tuple[types.Type, ...], **options: Any) -> Any:
    """Compile `function` for `args`, or load it, and return Numba's compile result.

    Its ``entry_point`` is quick to call because it does not check its arguments' types.
    """
    stored = is_ours(function)
    options = {"no_cfunc_wrapper": True, "error_model": "numpy", "_nrt": False} | options
    with global_compiler_lock:
        context = cpu_target.target_context
        machine = context.codegen().magic_tuple(), config.BOUNDSCHECK, int(config.OPT)
        path = folder() / _digest(function.__module__, function.__qualname__, args, machine)
        result = _load(path, context) if stored else None
        if result is None:
            dispatcher = numba.njit(**options)(function)
            dispatcher.compile(args)
            result = dispatcher.overloads[args]
            if stored:
                _save(path, result)
        _loaded.append(result)
        return result


def _load(path: Path, context: Any) -> Any:
    try:
        payload = pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    rtsys.initialize(context)
    return compiler.CompileResult._rebuild(context, *payload)


def _save(path: Path, result: Any) -> None:
    # With nowhere to write, each process compiles for itself.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(serialize.dumps(result._reduce()))
        draft.replace(path)
