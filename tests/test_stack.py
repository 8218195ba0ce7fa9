"""Calls cost the same at any depth."""

import pytest

from safebo._stack import call_with_stack_room

resource = pytest.importorskip("resource")

CALLS = 2000


def page_faults_of_calls_at(depth):
    if depth:
        return page_faults_of_calls_at(depth - 1)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(CALLS):
        (lambda: None)()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


@pytest.mark.skipif(not hasattr(resource, "RUSAGE_THREAD"), reason="Only Linux counts page faults by thread.")
def test_no_depth_takes_fresh_memory_for_every_call():
    # These depths cross the end of two ordinary chunks, where each call would fault once.
    assert (
        max(call_with_stack_room(page_faults_of_calls_at, depth=depth) for depth in range(400)) < CALLS / 10
    )
