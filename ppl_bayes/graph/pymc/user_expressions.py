"""A PyTensor expression that a user asks about: over this model's variables, with a name and dims.

Variables are matched by name, as draws are, so an expression also serves a copy of the model.
"""

import textwrap

import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, walk
from pytensor.printing import OperatorPrinter, pprint
from pytensor.tensor.elemwise import Elemwise

from ppl_bayes.base.words import listing
from ppl_bayes.graph.pymc.lowering import as_tensor, has_dims
from ppl_bayes.graph.pymc.snapshot import Snapshot

_LONGEST_NAME = 60
_PRINTER = pprint.clone()
for _op, _sign in {
    pt.gt: ">",
    pt.ge: ">=",
    pt.lt: "<",
    pt.le: "<=",
    pt.and_: "&",
    pt.or_: "|",
}.items():
    _PRINTER.assign(_op, OperatorPrinter(_sign, -10, "left"))


def name_if_any(snapshot: Snapshot, asked: str | Variable) -> str | Variable:
    """A variable of the model becomes its name."""
    if isinstance(asked, bool):
        raise TypeError(
            f"That expression is just {asked}: in PyTensor, == and != compare the variables "
            "themselves. Use pm.math.eq or pm.math.neq."
        )
    if not isinstance(asked, str | Variable):
        raise TypeError(
            f"Give a name, or an expression of the model's variables; not {type(asked).__name__}."
        )
    return (
        asked.name if isinstance(asked, Variable) and asked.name in snapshot.quantities else asked
    )


def over_model(snapshot: Snapshot, expression: Variable) -> Variable:
    """The same expression, of the snapshot's own variables."""
    used = _named_parts(snapshot, expression)
    for part in ancestors([expression], used):
        if part not in used and part.owner and isinstance(part.owner.op, MeasurableOp):
            raise ValueError(
                f"The expression uses `{part.name or part.owner.op.name}`, which is random and no "
                f"variable of the model as it was solved. That has {listing(snapshot.quantities, 12)}."
            )
    own = {x: snapshot.named[x.name] for x in used}
    if own and set(own.values()) <= set(snapshot.observed):
        raise ValueError(
            f"`{used[0].name}` is observed, so it has no posterior. For new values, use pb.predict."
        )
    if any(map(has_dims, [expression, *used])):
        return as_tensor(expression, own)
    return graph_replace(expression, {x: y for x, y in own.items() if x is not y}, strict=False)


def text_of(snapshot: Snapshot, expression: Variable) -> str:
    """Its own name, or else how it was written."""
    if expression.name:
        return expression.name
    stand_ins = {x: x.type(x.name) for x in _named_parts(snapshot, expression)}
    text = _PRINTER(graph_replace(expression, stand_ins, strict=False))
    text = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    return textwrap.shorten(text, _LONGEST_NAME, placeholder=" ...")


def dims_of(snapshot: Snapshot, expression: Variable) -> tuple[str, ...]:
    """Those of the variables that reach it element by element, if they agree."""
    if has_dims(expression):
        return tuple(expression.type.dims)

    def operands(part: Variable) -> list[Variable]:
        is_elementwise = part.owner and isinstance(part.owner.op, Elemwise)
        return list(part.owner.inputs) if is_elementwise and part.name not in snapshot.named else []

    found = {snapshot.dims[x.name] for x in walk([expression], operands) if x.name in snapshot.dims}
    return found.pop() if len(found) == 1 else ()


def _named_parts(snapshot: Snapshot, expression: Variable) -> list[Variable]:
    def operands(part: Variable) -> list[Variable]:
        return list(part.owner.inputs) if part.owner and part.name not in snapshot.named else []

    return [x for x in walk([expression], operands) if x.name in snapshot.named]
