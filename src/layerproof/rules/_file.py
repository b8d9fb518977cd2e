"""The JSON file that rules are stored in."""

import hashlib
import json
import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from layerproof.data import Columns
from layerproof.errors import DataError, StoreError
from layerproof.rules._region import Region
from layerproof.rules._rule import Rule
from layerproof.rules._subject import Setup
from layerproof.store import atomic_write

FORMAT, VERSION = "layerproof.rules", 1


class Record(BaseModel, frozen=True):
    """Everything about a set of rules but the model itself."""

    model: Setup
    region: Region | None
    margin: float | None = None
    """A proved conclusion holds even if each output moves by this much."""
    canary: tuple[float, ...] = ()
    """The outputs at a few points of the region, which tell if the model's code has changed."""
    columns: Columns = Columns()
    classes: tuple[str, ...] | None = None
    held_out: int = 0
    """The rows on which support, precision and recall were measured."""
    coverage: float | None = None
    """The share of those that a rule matches, and that a proved rule does."""
    proved_coverage: float | None = None
    notes: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()


def write(path: str | os.PathLike[str], record: Record) -> None:
    """One line for each field and for each rule."""
    fields = record.model_dump(mode="json")
    setting, rules = _setting(fields), fields.pop("rules")
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items()]
    rows = [
        json.dumps({"id": at, **rule, "seal": _seal(setting, rule)})
        for at, rule in enumerate(rules)
    ]
    head = f'"format": "{FORMAT}",\n"version": {VERSION},\n' + ",\n".join(lines)
    with atomic_write(path) as file:
        file.write(("{" + head + ',\n"rules": [\n' + ",\n".join(rows) + "\n]}\n").encode())


def read(path: str | os.PathLike[str]) -> Record:
    """What was known of a rule is forgotten if it, or what it was claimed for, has been edited."""
    try:
        fields = json.loads(Path(path).read_bytes())
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise StoreError(f"{path}: not a file of rules")
        if fields.get("version") != VERSION:
            raise StoreError(
                f"{path}: has format version {fields.get('version')}, and this release reads "
                f"version {VERSION}; upgrade layerproof"
            )
        record = Record.model_validate(fields)
    except OSError as error:
        raise StoreError(f"{path}: cannot be read ({error.strerror})") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise StoreError(f"{path}: damaged at {place} ({first['msg']})") from error
    except (ValueError, RecursionError, ArithmeticError, DataError) as error:
        raise StoreError(f"{path}: not a file of rules, or damaged ({error})") from error
    for at, rule in enumerate(record.rules):
        if any(max(each.neurons) >= record.model.width for each in rule.conditions):
            raise StoreError(
                f"{path}: rule {at} names a neuron past the layer's {record.model.width}"
            )
    setting, rules = _setting(fields), list(record.rules)
    edited = [
        at
        for at, rule in enumerate(fields.get("rules", ()))
        if rule.get("seal") != _seal(setting, rule)
    ]
    if not edited:
        return record
    for at in edited:
        rules[at] = Rule(rules[at].conditions, rules[at].conclusion)
    note = f"{len(edited)} of the rules were edited, so their status is unknown; see `rules prove`."
    forgotten = {"coverage": None, "proved_coverage": None, "notes": (*record.notes, note)}
    return record.model_copy(update={"rules": tuple(rules), **forgotten})


def _setting(fields: dict[str, object]) -> str:
    return _digest([fields.get(name) for name in ("model", "region", "margin", "canary")])


def _seal(setting: str, rule: dict[str, object]) -> str:
    """Against accidents, and not against forgery."""
    return _digest([setting, {k: v for k, v in rule.items() if k not in ("id", "seal")}])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
