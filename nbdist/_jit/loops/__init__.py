"""The one loop that runs a kernel over arrays, in SIMD tiles and on threads.

Start with `formula`, then `sweep`. A *formula* is a kernel with a *slot* for each operand, which
gives its role (input, output, scratch...) and its *rank* (number of event axes). A *sweep* is the
loop over a two-dimensional *grid* of points, whose rows are cut into *blocks* for threads. Each
SIMD *lane* holds one point. A *tile* is a buffer of several points, transposed so that each
coordinate is one SIMD vector.

`operands` and `tiles` generate the loads and stores. `entries` compiles the entry points that
Python calls. `threads`, `openmp` and `waiting` handle the thread pool, forks and Ctrl-C.
"""
