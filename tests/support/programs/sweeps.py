"""Loops over single elements, with branches and scalar variables: what becomes a vector loop with masks."""

import textwrap

import numpy as np

from support.programs import grammar

MOST_ELEMENTS, REPEATS = 5000, 7


class Sweep(dict):
    """Fills the braces of the `CELL_` forms. `own` is a local and `twin` a cell of the dtype of `target`."""

    def __init__(self, scope):
        self.scope, self.random, self.depth = scope, scope.random, 0
        source = scope.variable()
        alike = [name for name in scope.variables(np.ndarray) if self.has_shape(name, source)]
        other = self.random.choice(alike)
        self.dtypes = [scope.value(name).dtype for name in (source, source, other)]
        if any(x.size > MOST_ELEMENTS for x in scope.values(source)) or any(
            d.kind == "c" for d in self.dtypes
        ):
            raise ValueError
        self.total, prefix = scope.fresh("s"), scope.fresh()
        self.arrays = [f"{prefix}_{k}" for k in range(3)]
        self.locals = [f"{self.total}_{k}" for k in range(3)]
        contents, ndim = [source, f"np.roll({source}, 1)", f"np.roll({other}, 2)"], scope.value(source).ndim
        if self.roll(0.6):  # Most arguments are too short for a vector.
            contents, ndim = [f"np.tile({text}.ravel(), {REPEATS})" for text in contents], 1
        self.setup = [f"{array} = {text}" for array, text in zip(self.arrays, contents)]
        self.indices = [f"{scope.fresh('i')}_{axis}" for axis in range(ndim)]
        self.margin, self.sums = self.roll(0.2), self.roll(0.3)

    def has_shape(self, name, source):
        return all(self.scope.values(f"{name}.shape == {source}.shape"))

    def write(self):
        """The statements, and the variables that they leave."""
        # A cell that is not read here may be read first under a mask.
        lines = [
            f"{local} = {self.cell(k) if self.roll(0.4) else f'{self.arrays[k]}.dtype.type(2)'}"
            for k, local in enumerate(self.locals)
        ]
        lines += self.block(0)
        for k in self.random.sample(range(3), self.random.randint(1, 2)):
            lines.append(f"{self.cell(k)} = {self.locals[self.twin(k)]}")
        text = "\n".join(lines)
        for axis, index in reversed(list(enumerate(self.indices))):
            extent = f"{self.arrays[0]}.shape[{axis}]"
            span = self.random.choice([f"1, {extent} - 1", f"{extent} - 2, 0, -1"]) if self.margin else extent
            text = f"for {index} in range({span}):\n{_indented(text)}"
        start = self.random.choice(["0", "0.0", f"{self.arrays[0]}.dtype.type(0)"])
        names = [*self.arrays[self.sums :], *[self.total] * self.sums]
        return "\n".join([*self.setup, f"{self.total} = {start}", text]), *names

    def block(self, depth):
        chance = (0.7, 0.2, 0)[depth]
        count = self.random.randint(1, 2)
        return [self.nested(depth + 1) if self.roll(chance) else self.statement() for _ in range(count)]

    def nested(self, depth):
        def body():
            return _indented("\n".join(self.block(depth)))

        if self.roll(0.1):
            return f"if {self['test']}:\n    {self.random.choice(['continue', 'continue', 'break'])}"
        if self.roll(0.15):
            steps = f"steps_{depth}"
            return f"{steps} = 0\nwhile {steps} < 3 and {self['test']}:\n    {steps} += 1\n{body()}"
        return f"if {self['test']}:\n{body()}" + (f"\nelse:\n{body()}" if self.roll(0.4) else "")

    def statement(self):
        k = self.random.randrange(3)
        self.update(target=self.cell(k), twin=self.cell(self.twin(k)), own=self.locals[self.twin(k)])
        self["fitting"] = self["term"]
        if self.dtypes[k].kind in "iu" and (self.roll(0.3) or self.has_floats(self["fitting"])):
            # Out of range, a float's integer value depends on the processor.
            self["fitting"] = f"{self.arrays[k]}.dtype.type(np.fmin(abs({self['fitting']}), 99))"
        return self.fill(grammar.CELL_TOTALS if self.sums and self.roll(0.3) else grammar.CELL_STATEMENTS)

    def has_floats(self, text):
        return any(dtype.kind == "f" for dtype in self.dtypes) or "/" in text

    def twin(self, k):
        return self.random.choice([j for j, dtype in enumerate(self.dtypes) if dtype == self.dtypes[k]])

    def cell(self, k):
        shifts = [
            self.random.choice([" - 1", " + 1"]) * (self.margin and self.roll(0.2)) for _ in self.indices
        ]
        return f"{self.arrays[k]}[{', '.join(index + shift for index, shift in zip(self.indices, shifts))}]"

    def roll(self, chance):
        return self.random.random() < chance

    def fill(self, forms):
        self.depth += 1
        text = self.scope.pick(forms).format_map(self)
        self.depth -= 1
        return text

    def __missing__(self, hole):
        match hole:
            case "term" if self.depth < 3:
                return self.fill(grammar.CELL_VALUES)
            case "test":
                return self.fill(grammar.CELL_TESTS) if self.depth < 3 else f"{self['cell']} > 0"
            case "cell" | "term":
                return self.cell(self.random.randrange(3))
            case "local":
                return self.random.choice(self.locals)
            case "position":
                return self.random.choice(self.indices)
            case "total":
                return self.total
        word = self.random.choice(grammar.WORDS[hole].split())
        return f"({word})" if hole == "number" else word


def _indented(text):
    return textwrap.indent(text, "    ")
