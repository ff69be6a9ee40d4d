"""The one loop that runs a kernel over arrays, in SIMD tiles and on threads."""
