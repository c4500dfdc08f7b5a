"""Writes a module with a function `f`, and for each call the statements that the caller runs before it.

A variable is made when a form first needs one of its kind. It may live anywhere that a function can reach,
and may start as another variable's value.
"""

import ast
import re
import textwrap

from support.programs.objects import grammar
from support.programs.objects.state import ObjectProgram, run_plain

HOLE = re.compile(r"([$@%])([a-z]+)(\d?)")
HOMES = {"parameter": 9, "local": 6, "global": 2, "attribute": 2, "item": 1, "cell": 1, "unbound": 0.3}
THEMES = [name for name in grammar.THEMES if name != "core"]
MOST_DEPTH = 2


def write_program(random, themes=()):
    """One that ends soon. Most of those whose first call raises are passed over."""
    while True:
        program = Module(random, themes or THEMES).write()
        run = run_plain(program)
        if run and (not run[0].raised or random.random() < 0.15):
            return program


def _indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


class Module:
    def __init__(self, random, themes):
        self.random, self.count = random, 0
        self.definitions, self.setup, self.outside = [], ["state, table = Box(0), {}"], {}
        self.forms = {kind: [*forms] for kind, forms in grammar.THEMES["core"].items()}
        for theme in random.sample(themes, min(random.choice([1, 1, 1, 2, 2, 3]), len(themes))):
            for kind, forms in grammar.THEMES[theme].items():
                self.forms.setdefault(kind, []).extend(forms * 2)

    def fresh(self, kind):
        self.count += 1
        return f"{kind}_{self.count}"

    def roll(self, chance):
        return self.random.random() < chance

    def value(self, kind, others=(), odd=0.03):
        if others and self.roll(0.4):
            return self.random.choice(others) + "[::-1]" * (kind == "array" and self.roll(0.2))
        table = grammar.ODD_VALUES if kind in grammar.ODD_VALUES and self.roll(odd) else grammar.VALUES
        return self.pick(table[kind]).replace("$digit", str(self.random.randrange(10)))

    def pick(self, text):
        return self.random.choice(grammar.alternatives(text))

    def provide(self, kind, place):
        """Give a place outside the function its first value."""
        others = self.outside.setdefault(kind, [])
        self.setup.append(f"{place} = {self.value(kind, others)}")
        others.append(place)

    def change(self):
        if self.roll(0.12) or not self.outside:
            return self.pick(grammar.WORLD_CHANGES)
        kind = self.random.choice([kind for kind, places in self.outside.items() for _ in places])
        place = self.random.choice(self.outside[kind])
        if kind in grammar.CHANGES and self.roll(0.4):
            return self.pick(grammar.CHANGES[kind]).replace("@", place)
        return f"{place} = {self.value(kind, self.outside[kind], odd=0.25)}"

    def write(self):
        function = Function(self, "f", yields=self.roll(0.06))
        body = [function.fill("$statement") for _ in range(self.roll(0.35))]
        body += [function.fill("$loop")]
        body += [function.fill("$any") for _ in range(self.roll(0.35))]
        text = function.definition(body)
        if cells := ", ".join(function.cells):
            given = ", ".join(f"given_{name}" for name in function.cells)
            text = f"def enclose({cells}):\n{_indented([text, 'return f'])}\nf = enclose({given})"
        passed = ", ".join(f"given_{name}" if name != "holder" else "state" for name in function.parameters)
        counts = [0, *(self.random.randrange(3) for _ in range(self.random.randint(1, 2)))]
        changes = [[self.change() for _ in range(count)] for count in counts]
        calls = tuple("\n".join([*lines, f"arguments = [{passed}]"]) for lines in changes)
        return ObjectProgram("\n".join([*self.setup, *self.definitions, text]), calls)


class Function:
    """One with an `outer` function shares its variables."""

    def __init__(self, module, name, outer=None, yields=False):
        self.module, self.random, self.roll = module, module.random, module.roll
        self.name, self.outer, self.yields = name, outer, yields
        self.places = outer.places if outer else {}
        self.parameters, self.prologue, self.cells, self.locals = {}, [], [], []
        self.readable, self.callees = [], {}
        self.depth = self.nesting = self.loops = 0

    def definition(self, body):
        body = [*self.prologue, *body, *[self.fill("yield $int")] * self.yields, self.returning()]
        nodes = ast.walk(ast.parse(f"def _():\n{_indented(body)}"))
        stored = {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is not ast.Load}
        shared = [*self.outer.parameters, *self.outer.locals, *self.outer.cells] if self.outer else self.cells
        declared = {
            "global": sorted(name for name in stored if name.startswith("global_")),
            "nonlocal": sorted(stored.intersection(shared)),
        }
        declarations = [f"{word} {', '.join(names)}" for word, names in declared.items() if names]
        return f"def {self.name}({', '.join(self.parameters)}):\n{_indented([*declarations, *body])}"

    def returning(self):
        own = [name for name in (*self.parameters, *self.locals) if self.roll(0.7)]
        if self.name == "f":
            return f"return [{', '.join(own)}]" if self.roll(0.2) else f"return ({', '.join([*own, '0'])})"
        known = [*self.places.get("int", ()), *(name for kind, name in self.readable if kind == "int"), "1"]
        return f"return {self.random.choice(known)}"

    def fill(self, form):
        bound, before = {}, len(self.readable)
        for _, kind, digit in (hole for hole in HOLE.findall(form) if hole[0] == "%" and hole[2]):
            bound.setdefault(f"%{kind}{digit}", self.module.fresh(kind))
        waiting = []

        def filled(hole):
            sign, kind, digit = hole.groups()
            if sign == "%":
                name = bound.get(hole[0]) or self.module.fresh(kind)
                waiting.append(("int" if kind == "steps" else kind, name))
                return name
            if kind in ("body", "block") or (kind == "test" and " if $test" in form):
                self.readable += waiting
            if hole[0] not in bound or not digit:
                bound[hole[0]] = self.place(kind) if sign == "@" else self.expand(kind)
            margin = form[form.rfind("\n", 0, hole.start()) + 1 : hole.start()]
            return bound[hole[0]].replace("\n", "\n" + margin)

        text = HOLE.sub(filled, form)
        if not (form.startswith("for") and self.roll(0.2)):  # A loop's variable may be read after it.
            del self.readable[before:]
        return text

    def form(self, kind):
        return self.fill(self.random.choice(self.module.forms[kind]))

    def expand(self, kind):
        match kind:
            case "digit" | "positive":
                return str(self.random.randrange(2 * (kind == "positive"), 10))
            case "index":
                indices = [name for each, name in self.readable if each == "index"]
                return self.random.choice(indices) if indices and self.roll(0.8) else self.fill("$int % SIZE")
            case "block" | "body":
                return self.block(kind == "body")
            case "any":
                return self.statement()
            case "statement" | "python" | "loop":
                return self.form(kind)
            case "return":
                return self.returning()
            case "helper" | "closure" | "producer" | "recursion":
                return self.call(kind)
        is_leaf = kind in grammar.VALUES and (self.depth >= MOST_DEPTH or self.roll(0.4 + 0.3 * self.depth))
        if is_leaf or kind not in self.module.forms:
            readable = [name for each, name in self.readable if each.replace("index", "int") == kind]
            return self.random.choice(readable) if readable and self.roll(0.55) else self.place(kind)
        self.depth += 1
        text = self.fill("$int > 3") if self.depth > MOST_DEPTH + 1 else self.form(kind)
        self.depth -= 1
        return text

    def block(self, is_loop):
        self.nesting, self.loops = self.nesting + 1, self.loops + is_loop
        count = 1 + (self.nesting == 1 and self.roll(0.3))
        lines = [self.statement() for _ in range(count)]
        if is_loop and self.nesting == 1:
            lines.insert(self.random.randint(0, count), self.form("statement"))
        self.nesting, self.loops = self.nesting - 1, self.loops - is_loop
        return "\n".join(lines)

    def statement(self):
        if self.yields and self.roll(0.25):
            return self.fill("yield $int")
        weights = {"statement": 10, "python": 0.6 if self.nesting == self.loops > 0 else 3}
        if self.nesting < 3:
            weights |= {"compound": 4 / max(self.nesting, 1) ** 2, "jump": 3 * bool(self.loops)}
            weights["loop"] = (2, 0.7, 0, 0)[self.loops]
        return self.form(self.random.choices([*weights], weights.values())[0])

    def call(self, kind):
        """A call of a function that is written for it, or of one that was."""
        if self.name != "f":
            return self.fill("range(@count)" if kind == "producer" else "halved($int)")
        if kind not in self.callees or self.roll(0.2):
            self.callees[kind] = self.callee(kind)
        return self.fill(self.callees[kind])

    def callee(self, kind):
        name = self.module.fresh(kind)
        is_inner = kind == "closure" or (kind != "helper" and self.roll(0.4))
        function = Function(self.module, name, self if is_inner else None, yields=kind == "producer")
        function.nesting = 1
        if kind == "recursion":
            function.parameters["levels"] = "$int % 4"
            function.readable.append(("int", "levels"))
        body = [function.fill("$loop" if self.roll(0.7 if function.yields else 0.3) else "$any")]
        if kind == "recursion":
            body.append(function.fill("if levels > 0:\n    @int = AGAIN + 1"))
        text = function.definition(body)
        again = ", ".join(function.parameters).replace("levels", "levels - 1")
        text = text.replace("AGAIN", f"{name}({again})")
        if is_inner:
            self.prologue.append(text)
        else:
            self.module.definitions.append("@jit\n" * self.roll(0.2) + text)
        return f"{name}({', '.join(function.parameters.values())})"

    def place(self, kind):
        places = self.places.setdefault(kind, [])
        if not places or self.roll(0.35 / len(places) ** 2):
            places.append((self.outer or self).new_place(kind, places))
            return places[-1]
        return self.random.choice(places)

    def new_place(self, kind, others):
        module, name = self.module, self.module.fresh(kind)
        home = self.random.choices([*HOMES], HOMES.values())[0]
        if home in ("local", "unbound"):
            condition = f"if {self.place('flag')}:\n    " if home == "unbound" and kind != "flag" else ""
            self.prologue.append(f"{condition}{name} = {module.value(kind, others)}")
            self.locals.append(name)
        elif home in ("parameter", "cell") and self.name != "f":
            self.parameters[name] = f"@{kind}"
        elif home in ("parameter", "cell"):
            module.provide(kind, f"given_{name}")
            self.cells.append(name) if home == "cell" else self.parameters.update({name: ""})
        else:
            name = {"global": f"global_{name}", "attribute": f"state.{name}", "item": f"table['{name}']"}[
                home
            ]
            module.provide(kind, name)
            if home == "attribute" and self.name == "f" and self.roll(0.7):
                self.parameters["holder"] = ""
                return name.replace("state", "holder")
        return name
