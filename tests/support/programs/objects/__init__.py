"""Random programs over Python objects, run with and without the decorator.

    PYTHONPATH=tests python -m support.programs --objects --count 10000 --systems evaluator

`writer` makes a program from the forms in `grammar` and the classes in `world`. `state` describes all that
a run leaves behind, `comparison` finds the first difference, and `evaluating` stands in for native code.
"""
