import pytest

from support.accuracy import DTYPES, measure
from support.elements import RUNNABLE


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_function_is_within_two_ulp(target, dtype):
    results = measure(RUNNABLE[target], dtype, points=10_000)
    assert not {label: (error, operands) for label, (error, operands, _) in results.items() if not error <= 2}
    distances = {label: distance for label, (*_, distance) in results.items() if distance is not None}
    assert len(distances) >= 20
    assert not {label: distance for label, distance in distances.items() if not distance <= 2}
