"""Rules in words, in the user's names and units."""

from collections.abc import Callable

from layerproof.data import Schema
from layerproof.rules._region import input_name
from layerproof.rules._rule import Condition, Conditions, shortest


def precondition(conditions: Conditions, layer: int | str, schema: Schema) -> list[str]:
    """Its parts, all of which must hold. Two bounds on the same sum are written as one range."""
    name: Callable[[int], str] = (
        (lambda at: input_name(schema, at)) if layer == "input" else "n{}".format
    )
    groups: dict[str, list[Condition]] = {}
    for condition in conditions:
        groups.setdefault(condition.left(name), []).append(condition)
    parts = []
    for left, group in groups.items():
        group.sort(key=lambda condition: condition.relation == "<=")
        first, unit = group[0], ""
        if layer == "input" and schema.inputs and first.weights == (1,):
            unit = " " + schema.inputs[first.neurons[0]].unit
        if [each.relation == "<=" for each in group] == [False, True]:
            below = "<" if first.relation == ">" else "<="
            texts = [f"{shortest(first.bound)} {below} {left} <= {shortest(group[1].bound)}"]
        else:
            texts = [_single(each, left, isinstance(layer, int)) for each in group]
        parts += [(text + unit).rstrip() for text in texts]
    return parts


def _single(condition: Condition, left: str, rectified: bool) -> str:
    state = {">": "on", "<=": "off"}.get(condition.relation)
    if rectified and state and (condition.weights, condition.bound) == ((1,), 0):
        return f"{left} {state}"
    return f"{left} {condition.relation} {shortest(condition.bound)}"
