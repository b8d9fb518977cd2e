"""Save a guard, and load it only for the model and preprocessing that it was fitted with."""

import os
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from layerproof.errors import LayerproofError, StoreError
from layerproof.guard._checks import CHECKS
from layerproof.guard._judge import Judge
from layerproof.guard._observer import Observer
from layerproof.guard._record import FORMAT, VERSION, Record
from layerproof.guard._reference import Reference
from layerproof.guard._scorers import SCORERS
from layerproof.guard._state import State
from layerproof.guard._views import BUILT_IN, View, resolve_views
from layerproof.models import Feeder, load_on
from layerproof.store import load_tensors, save_tensors
from layerproof.usercode import Function, function_name, resolve_function


def save(path: str | os.PathLike[str], state: State) -> None:
    judge = state.judge
    groups = {
        "probes": judge.probes.tensors(),
        "scorer": judge.scorer.tensors(),
        **{check.reason: check.tensors() for check in judge.checks},
        "reference": state.reference.tensors() if state.reference else {},
        "unrefined": state.unrefined.tensors(),
        "training": {} if state.sketch is None else {"sketch": state.sketch},
        "canary": state.behaviour,
        "classes": {"vouched": judge.vouched},
    }
    tensors = {f"{group}.{name}": t for group, part in groups.items() for name, t in part.items()}
    save_tensors(path, FORMAT, VERSION, state.record, tensors)


def load(
    path: str | os.PathLike[str],
    named: Any,
    device: str | None,
    transform: Function | None,
    views: Function | Sequence[Function],
) -> State:
    record, tensors = load_tensors(path, FORMAT, VERSION, Record)
    summary, model = record.summary, load_on(device, named)

    def group(prefix: str) -> dict[str, Tensor]:
        return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

    if summary.method not in SCORERS:
        raise StoreError(f"{path}: uses the method {summary.method!r}; upgrade layerproof")
    if unknown := summary.checks.keys() - CHECKS.keys():
        raise StoreError(f"{path}: uses the check {min(unknown)!r}; upgrade layerproof")
    if model.fingerprint() != record.fingerprint:
        raise StoreError(
            f"{path}: was fitted on other weights, or another precision, than {model.name} has; "
            "load those weights, or fit again"
        )
    if record.transform and transform is None:
        raise StoreError(
            f"{path}: was fitted with the transform {record.transform}; give --transform"
        )
    if transform is not None and not record.transform:
        raise StoreError(f"{path}: was fitted without a transform; drop --transform")
    if transform is not None and "canary.preprocessing" not in tensors:
        # Its results could not be stored, so its name is all that there is to go by.
        _check_name(path, "transform", record.transform, function_name(transform))
    feeder = Feeder(model, record.form, None if transform is None else resolve_function(transform))
    observer = Observer(
        model, feeder, record.head, record.pools, _views(path, summary.views, views)
    )
    for at, (name, view) in enumerate(zip(summary.views, observer.views, strict=True), 1):
        if f"canary.view {at}" not in tensors:
            _check_name(path, "view", name, view.name)
    try:
        part = record.canary.changed_part(observer, group("canary."))
    except LayerproofError as error:
        raise StoreError(f"{path}: something has changed since it was fitted: {error}") from error
    if part:
        part = "transform" if part == "preprocessing" and record.transform else part
        raise StoreError(
            f"{path}: the {part} gives other results than at fit time; use the same, or fit again"
        )
    method = SCORERS[summary.method]
    judge = Judge(
        method.probes(**group("probes.")),
        method(**group("scorer.")),
        [CHECKS[name](**group(f"{name}.")) for name in summary.checks],
        tensors["classes.vouched"],
        (*summary.layers, "output"),
        record.bar,
    )
    reference = Reference(**stored) if (stored := group("reference.")) else None
    unrefined = method(**(group("unrefined.") or group("scorer.")))
    observer, sketch = judge.probes.watching(observer), tensors.get("training.sketch")
    return State(observer, judge, record, group("canary."), reference, unrefined, sketch)


def _check_name(path: str | os.PathLike[str], kind: str, stored: str | None, given: str) -> None:
    if given != stored:
        raise StoreError(f"{path}: was fitted with the {kind} {stored}, not {given}")


def _views(
    path: str | os.PathLike[str], names: Sequence[str], given: Function | Sequence[Function]
) -> list[View]:
    """The stored views: built-in ones by name, and the user's own in the order given."""
    own = [view for view in resolve_views(given) if view.name not in BUILT_IN]
    wanted = [name.removeprefix("user:") for name in names if name not in BUILT_IN]
    if len(own) != len(wanted):
        raise StoreError(
            f"{path}: was fitted with these views of your own: {', '.join(wanted) or 'none'}; "
            "give the same with --views"
        )
    return [View(name, BUILT_IN[name]) if name in BUILT_IN else own.pop(0) for name in names]
