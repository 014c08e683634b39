"""Full garbage collection is off during large imports, and only then."""

import gc
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from tokenglass.core.heavy_imports import importing


@pytest.fixture
def usual():
    before = gc.get_threshold()
    yield before
    gc.set_threshold(*before)


@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_collection_comes_back_when_the_last_of_overlapping_threads_leaves(usual, order):
    threads = [(ThreadPoolExecutor(1), importing()) for _ in order]
    for thread, block in threads:
        thread.submit(block.__enter__).result()
    for thread, block in (threads[number] for number in order):
        assert gc.get_threshold()[2] > 10**6
        with thread:
            thread.submit(block.__exit__, None, None, None).result()
    assert gc.get_threshold() == usual


def test_collection_comes_back_after_a_nested_import_fails(usual):
    with pytest.raises(ImportError), importing(), importing():
        raise ImportError
    assert gc.get_threshold() == usual
