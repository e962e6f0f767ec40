import numpy as np
import pytensor.tensor as pt

from pymc_laplace.tape.lower.opaque import Performer
from tests.tape.graphs import by_tape, lowered


def test_index_that_a_batch_shares_is_resolved_once(monkeypatch):
    x, index, values = pt.dmatrix(), pt.lvector(), np.arange(60.0).reshape(5, 3, 4)
    batches = [values, np.array([[2, -1, 0]])]
    inputs, nodes = lowered([x, index], batches, [x[:, index]])
    calls, perform = [], Performer.__call__
    monkeypatch.setattr(Performer, "__call__", lambda self, arrays: calls.append(arrays) or perform(self, arrays))
    np.testing.assert_array_equal(by_tape(inputs, nodes, batches)[0], values[:, :, [2, -1, 0]])
    assert len(calls) == 1


def test_index_out_of_range_spoils_only_its_own_member():
    x, index = pt.dvector(), pt.lscalar()
    batches = [np.arange(9.0).reshape(3, 3), np.array([0, 3, -1])]
    np.testing.assert_array_equal(by_tape(*lowered([x, index], batches, [x[index]]), batches)[0], [0, np.nan, 8])
