"""How far a correct result may be from NumPy's.

Most operations must give NumPy's bits. The others (transcendental functions, sums and complex products)
may round differently, and a later comparison or cancellation can magnify that without limit. So the program
is run a few more times by NumPy with just those operations disturbed, and the spread is the tolerance.
"""

import ast
import operator

import numpy as np

from support.programs.grammar import WORDS
from support.programs.program import namespace

TRIALS, DISTURBANCE = 10, 3  # the latter in units of the dtype's epsilon
ROUNDED = {*WORDS["inexact"].split(), "hypot", "arctan2", "logaddexp", "pow"}
SUMMED = {"sum", "nansum", "mean", "prod", "var", "std", "norm", "trace", "dot", "einsum", "matmul"}
ROUNDED_IF_COMPLEX = {"mul", "truediv", "abs", "sqrt", "square", "sign", "outer"}
EITHER_ZERO = {"max", "min", "maximum", "minimum", "fmax", "fmin", "clip", "sort", "accumulate"}
OPERATORS = {ast.Pow: "pow", ast.MatMult: "matmul", ast.Mult: "mul", ast.Div: "truediv"}


class _Disturb(ast.NodeTransformer):
    def visit_Call(self, node):
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or node.func.id
        if name not in ROUNDED | SUMMED | ROUNDED_IF_COMPLEX | EITHER_ZERO or any(
            k.arg == "out" for k in node.keywords
        ):
            return node
        return ast.Call(ast.Name("disturbed"), [ast.Constant(name), node.func, *node.args], node.keywords)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if (name := OPERATORS.get(type(node.op))) is None:
            return node
        return ast.Call(
            ast.Name("disturbed"),
            [ast.Constant(name), ast.Name(f"operator.{name}"), node.left, node.right],
            [],
        )


def disturbed_functions(source):
    """Versions of the program's function: one that rounds up, one down, and the others at random."""
    text = ast.unparse(_Disturb().visit(ast.parse(source)))
    for trial in range(TRIALS):
        names = namespace(text)
        names.update(operator=operator, disturbed=_Disturbance(trial))
        yield names["f"]


class _Disturbance:
    def __init__(self, trial):
        self.random, self.directions = np.random.default_rng(trial), {0: [1], 1: [-1]}.get(trial, [-1, 0, 1])

    def __call__(self, name, function, *operands, **options):
        if name in SUMMED:
            # Adding equal terms in order, as NumPy does down columns, errs in proportion to their count.
            arrays = [getattr(function, "__self__", None), *operands]
            terms = max([x.size for x in arrays if isinstance(x, np.ndarray)], default=1)
            terms /= max(1, np.size(function(*operands, **options)))
            if isinstance(receiver := getattr(function, "__self__", None), np.ndarray | np.generic):
                function = getattr(self.nudged(receiver), name)
            return self.nudged(function(*map(self.nudged, operands), **options), DISTURBANCE + terms / 16)
        if name in ROUNDED_IF_COMPLEX and not any(map(np.iscomplexobj, operands)):
            return function(*operands, **options)
        return self.nudged(function(*operands, **options), 0 if name in EITHER_ZERO else DISTURBANCE)

    def nudged(self, value, size=DISTURBANCE):
        if not isinstance(value, np.ndarray | np.inexact | float) or np.result_type(value).kind not in "fc":
            return value
        result = np.array(value)
        info = np.finfo(result.dtype)
        step = size * np.maximum(
            info.eps * np.nan_to_num(abs(result), posinf=0), info.smallest_subnormal * (result != 0)
        )
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            direction = self.random.choice(self.directions, result.shape)
            part[...] = np.where(
                (part == 0) & (step == 0), np.copysign(0, direction), part + direction * step
            )
        return result if isinstance(value, np.ndarray) else type(value)(result[()])
