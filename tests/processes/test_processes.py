"""What can only be seen from a process of its own."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from numba.core.registry import cpu_target

import nbdist

ROOT = Path(__file__).parents[2]
SCORE = "import nbdist; print(nbdist.Normal().logpdf([1.0])[0])"


def start(*args, cwd=ROOT, **env):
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


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_threads_prange_and_children(layer):
    run("-m", "tests.processes.threads", layer, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=5)


@pytest.mark.parametrize(
    "features",
    [None, "+avx,+avx2,+fma", pytest.param("+sse2", marks=pytest.mark.slow)],
    ids=["host", "avx2", "sse2"],
)
def test_each_vector_width_stays_in_bounds(features):
    host = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    if features and not set(features.split(",")) <= set(host):
        pytest.skip("this machine lacks those instructions")
    env = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features} if features else {}
    run("-m", "tests.processes.guarded", **env)


def test_importing_compiles_nothing_and_loads_no_extras():
    script = """
        import sys, numba.core.event as event
        with event.install_recorder("numba:compiler_lock") as recorder:
            import nbdist
        assert not recorder.buffer
        assert not {"scipy.stats", "dask", "pandas", "matplotlib", "numba.cuda"} & set(sys.modules)
    """
    run("-c", textwrap.dedent(script))


def test_the_cache_is_used_shared_and_never_stale(tmp_path):
    shutil.copytree(Path(nbdist.__file__).parent, tmp_path / "nbdist")
    options = {"cwd": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache", "PYTHONPATH": tmp_path}
    racing = [start("-c", SCORE, **options) for _ in range(3)]
    (first,) = set(map(finish, racing))
    assert run("-c", f"import numba; numba.njit = None; {SCORE}", **options) == first
    for entry in (tmp_path / "cache").glob("nbdist/*/*"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert run("-c", SCORE, **options) == first
    callee = tmp_path / "nbdist" / "kernels" / "elementary.py"
    callee.write_text(callee.read_text().replace("LOG_2PI = 1.", "LOG_2PI = 3."))
    assert float(run("-c", SCORE, **options)) == pytest.approx(float(first) - 1)


def test_with_nowhere_to_cache(tmp_path):
    (tmp_path / "file").touch()
    assert run("-c", SCORE, NUMBA_CACHE_DIR=tmp_path / "file" / "cache").startswith("-1.4189")


def test_a_users_cached_function(tmp_path):
    script = """
        import numba, numpy as np, nbdist
        prior = nbdist.Normal(1.0, 2.0)

        @numba.njit(cache=True)
        def use(dist, x):
            built = nbdist.Normal(x[0], 3.0)
            return built, prior.logpdf(x[1]) + dist.logpdf(x), built.loglik_and_grad(x)

        print(use(nbdist.MultivariateNormal(np.zeros(2), np.eye(2)), np.ones(2)))
        print(len(use.stats.cache_hits))
    """
    (tmp_path / "user.py").write_text(textwrap.dedent(script))
    cold, warm = (run(tmp_path / "user.py", PYTHONPATH=ROOT).splitlines() for _ in range(2))
    assert (cold[0], cold[1], warm[1]) == (warm[0], "0", "1")


def test_ctrl_c_stops_a_call_that_would_take_days():
    script = """
        import numpy as np, nbdist
        dist = nbdist.MultivariateNormal(np.zeros(3), np.eye(3))
        x = np.lib.stride_tricks.sliding_window_view(np.zeros(2 * 10**7), (10**7,))
        x = np.lib.stride_tricks.sliding_window_view(x, 3, axis=1)
        dist.loglik(x[0, :10**6])
        try:
            print(flush=True)
            dist.loglik(x)
        except KeyboardInterrupt:
            print(dist.loglik(x[0, :10**6]) < 0)
    """
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = start("-c", handler + textwrap.dedent(script))
    process.stdout.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "True"


def test_cuda_without_the_extra():
    script = """
        import importlib.util, nbdist
        importlib.util.find_spec = lambda name: None
        try:
            import nbdist.cuda
        except ImportError as error:
            print(error)
    """
    assert "install nbdist with its [cuda] extra" in run("-c", textwrap.dedent(script))


def test_cuda_simulator():
    run("-m", "pytest", "-qx", "-m", "not slow", "tests/cuda/simulated.py", NUMBA_ENABLE_CUDASIM=1)


@pytest.mark.slow
def test_the_suite_with_bounds_checked():
    suites = "tests/contract/test_python.py", "tests/distributions", "tests/test_covariance.py"
    run("-m", "pytest", "-qx", *suites, "tests/test_linalg.py", NUMBA_BOUNDSCHECK=1)
