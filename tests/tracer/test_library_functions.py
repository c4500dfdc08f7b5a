"""`jit` on NumPy's and SciPy's own Python functions: code that was written with no thought of a compiler."""

import numpy as np
import pytest
from scipy import integrate, linalg, optimize, special, stats
from scipy.signal import windows
from scipy.spatial import distance

import varjit
from varjit.graph import ops
from varjit.tracer import Unsupported, trace

_RANDOM = np.random.default_rng(0)
U, V = _RANDOM.uniform(0.1, 1, (2, 12))
SQUARE = _RANDOM.uniform(0.1, 1, (12, 12))
RISING = np.cumsum(V)
P = np.polynomial


def written_in_python(function):
    """The function behind NumPy's dispatcher, so that its source is traced and not its rule."""
    return getattr(function, "_implementation", function)


CALLS = [
    *((f, U) for f in (optimize.rosen, optimize.rosen_der, optimize.rosen_hess)),
    (optimize.rosen_hess_prod, U, V),
    *(
        (getattr(distance, name), U, V)
        for name in ["braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine"]
    ),
    *(
        (getattr(distance, name), U, V)
        for name in ["euclidean", "sqeuclidean", "minkowski", "jensenshannon", "hamming"]
    ),
    *((getattr(distance, name), U > 0.5, V > 0.5) for name in ["jaccard", "dice", "yule", "russellrao"]),
    (distance.mahalanobis, U, V, SQUARE @ SQUARE.T),
    (distance.seuclidean, U, V, RISING),
    *(
        (getattr(windows, name), 9)
        for name in [
            "hann",
            "hamming",
            "blackman",
            "triang",
            "bartlett",
            "bohman",
            "parzen",
            "cosine",
            "tukey",
        ]
    ),
    (windows.gaussian, 9, 2.0),
    *((f, U) for f in (special.softmax, special.log_softmax, special.logsumexp, stats.zscore, stats.gmean)),
    *((f, U, RISING) for f in (integrate.trapezoid, integrate.cumulative_trapezoid, integrate.simpson)),
    (linalg.hilbert, 5),
    (linalg.toeplitz, U),
    (linalg.block_diag, SQUARE, U),
    *((f, U, V[:5]) for f in (P.chebyshev.chebval, P.legendre.legval, P.hermite.hermval, P.laguerre.lagval)),
    (P.polynomial.polyvander, U, 3),
    (P.chebyshev.chebder, V[:5]),
    *(
        (written_in_python(f), U)
        for f in (np.sinc, np.unwrap, np.gradient, np.diff, np.vander, np.i0, np.ediff1d)
    ),
    *((written_in_python(f), U, V) for f in (np.kron, np.trapezoid, np.isclose, np.polyval, np.outer)),
    *((written_in_python(f), SQUARE) for f in (np.tril, np.cov, np.average, np.rot90, np.linalg.norm)),
    (written_in_python(np.cross), U[:3], V[:3]),
    (np.kaiser, 9, 4.0),
]


def compiles_whole(function, *arguments):
    try:
        graph = trace(function, arguments, {}).graph
    except Unsupported:
        return False
    return not any(isinstance(op.primitive, ops.HostCall) for op in graph.ordered_ops())


@pytest.mark.filterwarnings("ignore::varjit.FallbackWarning")
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_gives_the_result_of_the_function(call):
    function, *arguments = call
    compiled = varjit.jit(function, strict=compiles_whole(*call))
    actual, expected = compiled(*arguments), function(*arguments)
    assert type(actual) is type(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14, strict=True)


def test_most_need_no_python():
    """A count rather than a list, since SciPy's internals differ from one release to the next."""
    others = [call[0].__name__ for call in CALLS if not compiles_whole(*call)]
    assert len(CALLS) - len(others) >= 50, others
