"""From a kernel for one point to whole arrays: coercion, broadcasting, SIMD and threads."""
