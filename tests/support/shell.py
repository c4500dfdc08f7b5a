"""Runs cells in a real IPython shell, in a process of its own."""

import json
import textwrap

from support import processes

_PROGRAM = """
    import faulthandler, json
    from IPython.core.interactiveshell import InteractiveShell
    faulthandler.dump_traceback_later(120, exit=True)
    sys.dont_write_bytecode = True
    os.chdir(os.path.dirname(__file__))
    shell = InteractiveShell.instance(colors="nocolor")
    for cell in ["import numpy as np, varjit", *json.loads(sys.argv[1])]:
        shell.run_cell(cell, store_history=True)
"""


def run_cells(folder, *cells):
    """What the shell shows, errors included. It works in `folder`, and can import from there."""
    cells = json.dumps([textwrap.dedent(cell).lstrip("\n") for cell in cells])
    return processes.run(folder, _PROGRAM, cells, IPYTHONDIR=folder / "ipython")
