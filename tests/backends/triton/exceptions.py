"""The tests of every back end that are left out on Triton's interpreter, each with its reason.

A key is the start of a test's id, under tests/. `pytest --device` runs them all.
"""

NOT_INTERPRETED = {
    "ops/test_products.py::test_matmul_shapes[left0-right0": "its thousands of iterations are too slow",
}
