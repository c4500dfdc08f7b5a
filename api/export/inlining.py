"""A loaded function, called while another is traced, takes the same values as when Python calls it.

A call that does not plainly fit becomes a host call instead, so that the loaded function itself decides
whether to adapt the arguments or to raise.
"""

from typing import Any

from varjit.export import arguments
from varjit.export.likeness import SameClass
from varjit.export.portable import Record
from varjit.graph import boundary
from varjit.tracer.extensions.inlining import Inliner


class LoadedInliner(Inliner):
    is_same = staticmethod(arguments.is_same)
    is_convertible = staticmethod(arguments.is_convertible)

    def holds(self, guard: boundary.Guard) -> bool:
        match guard:
            case boundary.Satisfies((path,), SameClass() as same):
                return self.class_satisfies(path, lambda kind: not same.flaw(kind))
        return super().holds(guard)

    def build(self, template: boundary.Template) -> Any:
        match template:
            case boundary.Call(Record() as record, items):
                return self.interpreter.call(record.type, (), dict(zip(record.fields, map(self.get, items))))
        return super().build(template)
