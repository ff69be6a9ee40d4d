"""A long compilation says so, once, and only to someone who is watching."""

import io
import sys
import threading
import time
import types

import pytest

from nbdist._jit import notice
from tests.processes.launch import run

LINE = f"{notice.MESSAGE}\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _short_delay(monkeypatch):
    monkeypatch.setattr(notice, "DELAY", 0.3)
    threads = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= threads


def written(monkeypatch, stream, *durations, pause=0.0):
    """Return what is on stderr at the end of, but still within, each of some compilations."""
    monkeypatch.setattr(sys, "stderr", stream)
    watcher, seen = notice.Notice(), []
    for duration in durations:
        with watcher.timing():
            time.sleep(duration)
            seen.append(stream.getvalue())
        time.sleep(pause)
    return seen


def test_it_appears_during_a_long_compilation_and_only_once(monkeypatch):
    assert written(monkeypatch, Terminal(), 0, 0.8, 0.4) == ["", LINE, LINE]


def test_short_compilations_add_up(monkeypatch):
    seen = written(monkeypatch, Terminal(), *[0.02] * 40)
    assert (seen[0], seen[-1]) == ("", LINE)


def test_a_pause_restarts_the_count(monkeypatch):
    assert written(monkeypatch, Terminal(), *[0.09] * 4, pause=0.35)[-1] == ""


def test_a_pipe_gets_it_only_in_a_notebook(monkeypatch):
    assert written(monkeypatch, io.StringIO(), 0.5) == [""]
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    assert written(monkeypatch, io.StringIO(), 0.8) == [LINE]


def test_only_a_cold_call_shows_it_and_the_process_is_left_as_it_was(tmp_path):
    script = """if True:
        import gc, io, sys, threading, nbdist
        from nbdist._jit import notice
        notice.DELAY = 0.01
        sys.stderr = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
        gc.set_threshold(701, 11, 12)
        nbdist.Normal().logpdf([1.0])
        print(sys.stderr.getvalue(), threading.active_count(), gc.get_threshold())
    """
    assert run("-c", script, NUMBA_CACHE_DIR=tmp_path) == f"{LINE} 1 (701, 11, 12)"
    assert run("-c", script, NUMBA_CACHE_DIR=tmp_path) == "1 (701, 11, 12)"
