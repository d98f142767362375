import numpy as np
import pytest

from fastmlp import SGD, Adam
from fastmlp.backend import Totals
from fastmlp.distributed import averaging


def update(value, rows, steps=0):
    names = "w", "w.moment1", "running_mean"
    return {"steps": steps}, {name: np.array([value]) for name in names}, Totals(rows, rows, 0)


def test_all_state_is_averaged_by_rows_and_only_parameters_look_ahead():
    header, mean, totals = averaging.average(("w",), update(1.0, 5), update(2.0, 30, 7), update(6.0, 10, 6))
    assert (header, totals) == ({"steps": 7}, Totals(45, 45, 0))
    assert averaging.look_ahead(mean, 0.5) == {"w": 4, "w.moment1": 3, "running_mean": 3}


@pytest.mark.parametrize("replicas", [2, 8])
def test_rounds_reach_the_pace_of_one_machine(replicas):
    state, momentum = update(0.0, 0), averaging.block_momentum(SGD(0.1), replicas, 10)
    for _ in range(100):  # on a slope, each replica moves by one
        moved = update(averaging.look_ahead(state[1], momentum)["w"][0] + 1, 1)
        state = averaging.average(("w",), state, *[moved] * replicas)
    assert state[1]["velocity/w"] == pytest.approx(replicas, rel=1e-4)


@pytest.mark.parametrize("steps", [4, 7, 10, 16, 25, 40])
def test_block_momentum_does_not_amplify_the_optimizers_own(steps):
    momentum = averaging.block_momentum(SGD(0.1, 0.9), 8, steps)
    for curvature in np.geomspace(1e-3, 1, 50):  # times the learning rate; the state is x, buffer, previous x
        local = np.linalg.matrix_power([[1 - curvature, -0.9], [curvature, 0.9]], steps)
        whole = np.r_[local @ [[1 + momentum, 0, -momentum], [0, 1, 0]], [[1, 0, 0]]]
        assert np.abs(np.linalg.eigvals(whole)).max() < 1


def test_the_momentum_rises_as_nesterovs_does():
    assert [averaging.warmed_up(0.875, rounds) for rounds in (0, 3, 21, 100)] == [0, 0.5, 0.875, 0.875]


def test_short_fits_use_few_replicas():
    counts = [averaging.most_replicas(Adam(), rows, 32, 10) for rows in (100, 1000, 60_000, 3_000_000)]
    assert counts == [1, 2, 10, 68]
