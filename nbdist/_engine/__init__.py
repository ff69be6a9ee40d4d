"""From a kernel for one point to whole arrays: coercion, broadcasting, SIMD and threads.

Start with `apply`. It takes a *formula* (a kernel, with a description of each operand), and cuts
the batch into *slabs* (chunks of bounded size). `plan` chooses the loop order, SIMD and threading
for each, and runs the loop of `nbdist._jit.loops`. `elementwise` is the simplest caller.

`arrays` converts inputs: a *clean* array is a plain, aligned ndarray of the dtype to compute in.
`tables` reads data frames lazily. `labels` aligns inputs by their pandas or xarray labels, and
`labelled` keeps those on results. `backends` dispatches Dask and GPU arrays.
"""
