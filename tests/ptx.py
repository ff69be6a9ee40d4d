"""Compile CUDA kernels for an H100, and assemble them, without a GPU."""

import re
import subprocess
from importlib.metadata import distribution
from types import SimpleNamespace
from unittest import mock

import numba
from numba import cuda

H100 = SimpleNamespace(compute_capability=(9, 0))


def compile_ptx(kernel, *args):
    """Return a kernel's PTX for arguments like `args`, which may be Numba types."""
    signature = tuple(a if isinstance(a, numba.types.Type) else numba.typeof(a) for a in args)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=H100):
        return cuda.compile_ptx(kernel, signature, cc=(9, 0))[0]


def spilled_bytes(ptx, folder):
    """Assemble PTX, and return how much it spills from registers."""
    ptxas = next(f for f in distribution("nvidia-cuda-nvcc").files if f.stem == "ptxas").locate()
    (folder / "kernel.ptx").write_text(ptx)
    command = [ptxas, "-arch=sm_90", "-v", "kernel.ptx", "-o", "kernel.cubin"]
    report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    spills = re.findall(r"(\d+) bytes spill", report)
    assert spills, report
    return sum(map(int, spills))


def float64_instructions(ptx):
    return re.findall(r"^\s*(?:@\S+\s+)?([a-z][\w.]*\.f64[\w.]*)\s", ptx, re.MULTILINE)
