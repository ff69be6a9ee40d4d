"""The benchmarks. They share the tests' table of families, and the manual's examples."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
