"""The missing-indicator method: a gap is a level of a factor, or a column beside a number."""

from dataclasses import replace

import msgspec

from berkson.errors import InputError
from berkson.tables.formula.bands import band_call
from berkson.tables.formula.expression import Call, Column, columns_in, nodes
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import Formula, quote_name
from berkson.tables.recipe.variables import MISSING, Variable


def with_indicators(
    formula: Formula, variables: tuple[Variable, ...], missing: str
) -> tuple[Formula, tuple[Variable, ...]]:
    """The formula and variables that model the gaps, if `missing` asks for that."""
    if missing != "indicator":
        calls = (n for f in formula.features for n in nodes(f.expression) if isinstance(n, Call))
        if any(call.function == "missing" for call in calls):
            raise InputError("missing() in a formula needs missing='indicator'. Pass that too.")
        return formula, variables
    variables = tuple(_marked(v) if v.imputed else v for v in variables)
    alone = {term[0] for term in formula.terms if len(term) == 1}
    factors = {v.name for v in variables if v.levels}
    unmarked, marked = set[str](), set[str]()
    for written in formula.features:
        names = columns_in(written.expression)
        if band_call(written.expression) is None:
            is_factor = isinstance(written.expression, Column) and names[0] in factors
            (marked if is_factor else unmarked).update(names)
        elif written.label in alone and len(names) == 1 and names[0] not in factors:
            marked.update(names)
    unmarked -= marked  # where a level for gaps is the indicator already
    added = [_indicator(v) for v in variables if v.missing_as and v.name in unmarked]
    terms = dict.fromkeys([*formula.terms, *((written.label,) for written in added)])
    features = tuple(dict.fromkeys([*formula.features, *added]))
    return replace(formula, features=features, terms=tuple(sorted(terms, key=len))), variables


def _indicator(variable: Variable) -> Written:
    """A factor needs one if the formula only tests its levels, as in I(home == 'rent')."""
    column, level = Column(variable.name), variable.filler
    test = Call("==", (column, level)) if variable.levels else Call("missing", (column,))
    return Written(f"missing({quote_name(variable.name)})", test)


def _marked(variable: Variable) -> Variable:
    name = MISSING
    while name in variable.levels:
        name = f"({name})"
    levels = variable.levels and (*variable.levels, name)
    return msgspec.structs.replace(variable, levels=levels, missing_as=name)
