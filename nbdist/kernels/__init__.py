"""The mathematics, written once for the CPU and the GPU.

These are plain functions for compiled code. They never allocate or raise, and they trust
their arguments' shapes.
"""
