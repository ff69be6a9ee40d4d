import importlib.util
import re

import numpy as np
import pytest
from hypothesis import settings

import nbdist

# These run in processes of their own.
collect_ignore = [
    "tests/processes/guarded.py",
    "tests/processes/threads.py",
    "tests/cuda/simulated.py",
]
if importlib.util.find_spec("numba_cuda") is None:
    collect_ignore += ["nbdist/cuda", "tests/cuda", "tests/ptx.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Cases that cost much compiling, where a sibling in the quick run covers the same machinery.
SLOW_CASES = re.compile(
    r"""test_members_assemble\[(?!Normal-|MultivariateNormal-|SkewT-|MultivariateSkewT-)
    | test_confined_families_assemble\[(?!Poisson)
    | test_covariance_structures_assemble\[multiples
    | test_members_match_python\[(Matrix|Wishart|InverseWishart|MESN|\w*Extended|UESN)
    | test_compiled_code_agrees\[(\w*Binomial|LKJ)
    | test_float32_stays_float32\[(\w*Extended|UESN|MatrixT|InverseWishart)
    | test_every_form_of_a_matrix_gives_the_same
    | test_compiled_maps.*(low\ rank|diagonal|float32|ways_to_name)
    | test_each_vector_width_stays_in_bounds\[avx2
    | test_each_kind_of_array_kernel\[float64
    | test_any_family\[Poisson
    | test_examples.py::test_(gaussian_process|normal_inverse|mixture_gibbs|hierarchical)
    """,
    re.VERBOSE,
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_CASES.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def rng():
    return np.random.default_rng(20240)


@pytest.fixture(autouse=True)
def _names_for_doctests(doctest_namespace):
    doctest_namespace.update(nbdist=nbdist, np=np)
