"""Many trials that are told at once."""

import numpy as np
import pytest

from tests.study.problems import GRID, parabola, textbook
from tests.study.test_learned import XS, noisy


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
@pytest.mark.parametrize("half", [11, 150])
def test_a_long_batch_is_taken_in_blocks_and_its_glitches_set_aside(half):
    random, study = np.random.default_rng(0), parabola()
    xs = [0.0, *random.choice(XS[35:66], half), *random.uniform(-0.9, 0.9, half)]
    rows = [{"x": x} | noisy(number)({"x": x}) for number, x in enumerate(xs)]
    # The wilder glitch is set aside first, and so is taken last.
    study.add([rows[0], {"x": -0.8, "f": -0.8, "g": 2.0}, {"x": 0.3, "f": 0.3, "g": 40.0}, *rows[1:]])
    assert study._service._engine.tuner.trials.told[-2:].tolist() == [1, 2]
    study.add({"x": 0.0, "f": 0.0, "g": 1.0})
    mean, std = textbook(XS, [*xs, 0], [*(row["g"] for row in rows), 1])
    np.testing.assert_allclose(study.predict(GRID).mean["g"], mean, atol=1e-8)
    np.testing.assert_allclose(study.predict(GRID).std["g"], std, atol=1e-8)
