"""Gives an error of compiled code the traceback that the interpreter would have: the user's calls and lines.

Shells, debuggers and test reporters look behind a traceback's line numbers, at the code of each frame and
the position of its current instruction. So each entry has a real frame that stopped on its line.
"""

import ast
import functools
from types import CodeType, FunctionType, TracebackType

from varjit.graph.core import Invocation, Source


def leading_to(source: Source | None, name: str, rest: TracebackType | None = None) -> TracebackType | None:
    """An entry for each call down to this line, then `rest`. `name` is for a line of no known function."""
    while source:
        function, first_line, caller = source.invocation or Invocation(name, source.line, None)
        # A generator's frame has no caller to keep alive.
        generator = FunctionType(_stopping_code(source.file, function, first_line, source.line), {})()
        next(generator)
        rest = TracebackType(rest, generator.gi_frame, generator.gi_frame.f_lasti, source.line)
        source = caller
    return rest


def merged(traceback: TracebackType) -> TracebackType:
    """For an error from a part of a function: the function's real frame, on the line of its stand-in."""
    frame, later = traceback.tb_frame, traceback.tb_next
    own = frame.f_code.co_filename, frame.f_code.co_name
    while later and (later.tb_frame.f_globals.get("__name__") or "").startswith("varjit."):
        later = later.tb_next
    if not later or (later.tb_frame.f_code.co_filename, later.tb_frame.f_code.co_name) != own:
        return traceback
    line = later.tb_lineno
    positions = enumerate(frame.f_code.co_positions())
    widths = {2 * k: (last or 0) - (first or 0) for k, (each, _, first, last) in positions if each == line}
    return TracebackType(later.tb_next, frame, max(widths, key=widths.__getitem__), line) if widths else later


@functools.lru_cache(maxsize=256)
def _stopping_code(file: str, function: str, first_line: int, line: int) -> CodeType:
    module = ast.parse("def stopping(): yield")
    for node in ast.walk(module):
        place = first_line if isinstance(node, ast.FunctionDef) else line
        # With no columns, reporters mark no part of the line.
        vars(node).update(lineno=place, end_lineno=place, col_offset=-1, end_col_offset=-1)
    code = compile(module, file, "exec").co_consts[0]
    return code.replace(co_name=function, co_qualname=function)
