"""The function that each of Python's operators stands for."""

import ast
import operator

_NAMES = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
BINARY = {kind: getattr(operator, f"__{name}__") for kind, name in _NAMES.items()}
IN_PLACE = {kind: getattr(operator, f"__i{name}__") for kind, name in _NAMES.items()}
UNARY = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
COMPARISONS = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
OPERATORS = frozenset([*BINARY.values(), *IN_PLACE.values(), *UNARY.values(), *COMPARISONS.values()])
