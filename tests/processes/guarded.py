"""Run by test_processes.py: read and write arrays that touch unreadable pages on both sides."""

import ctypes
import mmap

import numpy as np

import nbdist

PAGE = mmap.PAGESIZE
memory = np.frombuffer(mmap.mmap(-1, 18 * PAGE), np.uint8)
for page in 0, 17:
    address = ctypes.c_void_p(memory.ctypes.data + page * PAGE)
    assert ctypes.CDLL(None).mprotect(address, PAGE, 0) == 0
rng = np.random.default_rng(0)

for dtype in np.float32, np.float64:
    room = memory[PAGE:-PAGE].view(dtype)
    room[:] = rng.normal(size=len(room))
    for d in range(1, 19):
        cov = np.eye(d) + 0.2
        dist = nbdist.MultivariateT(3.0, np.zeros(d), cov).astype(dtype)
        normal = nbdist.MultivariateNormal(np.zeros(d), cov).astype(dtype)
        for n in 9, 64, 77:
            x = rng.normal(size=(n, d)).astype(dtype)
            for flat in room[: n * d], room[-n * d :]:
                normal.grad_logpdf(x, out=flat.reshape(n, d))
                np.testing.assert_allclose(flat.reshape(n, d) @ -cov, x, atol=1e-4)
                flat[:] = x.ravel()
            for flat in room[: n * d], room[-n * d :]:
                for x in flat.reshape(n, d), flat.reshape(d, n).T, flat.reshape(n, d)[::-1]:
                    expect = np.sum(np.linalg.solve(cov, x.T).T * x, axis=1)
                    np.testing.assert_allclose(
                        dist.mahalanobis(x), expect, 50 * np.finfo(dtype).eps
                    )
                p = nbdist.special.ndtr(flat)
                np.testing.assert_allclose(nbdist.special.ndtri(p), flat, atol=0.1)
