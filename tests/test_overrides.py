"""Settings of the whole process that safebo changes for a moment."""

import gc

from safebo._garbage import collection_paused
from safebo._overrides import Override


def test_a_setting_is_restored_when_the_last_of_two_overlapping_blocks_ends():
    values = ["usual"]
    override = Override(lambda: values[-1], values.append, "changed")
    override.__enter__()
    with override:
        override.__exit__()  # As another thread would, whose block began first.
        assert values == ["usual", "changed"]
    assert values == ["usual", "changed", "usual"]


def test_many_objects_made_during_a_pause_are_not_left_to_the_young_generations():
    with collection_paused:
        assert not gc.isenabled()
        made = [[] for _ in range(50_000)]
    assert gc.isenabled()
    assert any(each is made for each in gc.get_objects(generation=2))


def test_a_pause_keeps_a_programs_own_use_of_the_collector():
    gc.disable()
    gc.freeze()
    try:
        with collection_paused:
            pass
        assert not gc.isenabled()
        gc.enable()
        with collection_paused:
            made = [[] for _ in range(50_000)]
        assert gc.get_freeze_count() > len(made)
    finally:
        gc.unfreeze()
        gc.enable()
