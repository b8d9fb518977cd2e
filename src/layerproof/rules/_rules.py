"""`Rules`: a list of rules with their model, to match, print, store and check."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args, overload

import numpy as np
from numpy.typing import NDArray

from layerproof.data import (
    Columns,
    Progress,
    Raw,
    as_raw,
    blaming,
    count_rows,
    is_frame,
    no_progress,
    take,
)
from layerproof.errors import LayerproofError, ModelError, QueryError, StoreError
from layerproof.parallel import one_blas_thread
from layerproof.rules import _file
from layerproof.rules._attack import LIMIT, Adversarial, attack
from layerproof.rules._distill import Distilled
from layerproof.rules._file import Record
from layerproof.rules._matcher import Matcher
from layerproof.rules._measure import IN_USE
from layerproof.rules._options import check_search, open_workers
from layerproof.rules._recheck import recheck
from layerproof.rules._region import Region, within
from layerproof.rules._rule import Conclusion, Rule, Status
from layerproof.rules._subject import Reading, Source, Subject
from layerproof.rules._table import batch_size, batches, open_rows
from layerproof.rules._text import precondition
from layerproof.rules._vnnlib import write_queries
from layerproof.store import csv_rows
from layerproof.usercode import Function, function_name, resolve_function

if TYPE_CHECKING:
    import pyarrow

FEW_ROWS = 16
"""Up to here numpy uses one thread by itself."""


class Rules(Sequence[Rule]):
    """A rule's number is its place in the list. Proved rules come first."""

    def __init__(self, subject: Subject, record: Record) -> None:
        self.subject, self.record = subject, record

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        model: Any,
        *,
        weights: Any = None,
        transform: Function | None = None,
    ) -> "Rules":
        """Refuses any model but the one that the rules were inferred from."""
        record, source = _file.read(path), Source.of(model, weights)
        setup = record.model
        if source.fingerprint() != setup.fingerprint:
            raise StoreError(f"{path}: made for {setup.name}, whose weights are not these")
        if setup.transform != (transform and function_name(transform)):
            wanted = f"the transform {setup.transform}" if setup.transform else "no transform"
            raise StoreError(f"{path}: the rules were inferred with {wanted}")
        if source.model is None and (transform or not setup.provable):
            raise ModelError(f"{path}: these rules need the model itself, and not a Network")
        subject = Subject(source, setup, None if transform is None else resolve_function(transform))
        rules = Rules(subject, record)
        try:
            rules._check()
        except (LayerproofError, ValueError) as error:
            raise StoreError(f"{path}: does not fit {source.name} ({error})") from error
        return rules

    def save(self, path: str | os.PathLike[str]) -> None:
        _file.write(path, self.record)

    @overload
    def __getitem__(self, at: int) -> Rule: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[Rule]: ...
    def __getitem__(self, at: int | slice) -> Rule | Sequence[Rule]:
        return self.record.rules[at]

    def __len__(self) -> int:
        return len(self.record.rules)

    @property
    def region(self) -> Region | None:
        return self.record.region

    @property
    def layer(self) -> int | str:
        return self.record.model.layer

    @property
    def notes(self) -> tuple[str, ...]:
        return self.record.notes

    def only(self, *statuses: str) -> "Rules":
        """The rules with these statuses, numbered anew."""
        if unknown := [status for status in statuses if status not in get_args(Status)]:
            raise QueryError(f"no status {unknown[0]!r}; there are {', '.join(get_args(Status))}")
        kept = tuple(rule for rule in self if rule.status in statuses)
        stale = ("coverage",) if "proved" in statuses else ("coverage", "proved_coverage")
        update = {"rules": kept, **dict.fromkeys(stale)}
        return Rules(self.subject, self.record.model_copy(update=update))

    def match(self, x: Any) -> NDArray[np.intp]:
        """For each input the number of the first rule that it meets, or -1.

        Inputs outside the region or not finite meet none. Refuted and empty rules are passed over.
        """
        if is_frame(x) or not (isinstance(x, dict) or hasattr(x, "ndim")):
            return np.concatenate([found for _, found in self._match_rows(x, None, no_progress)])
        raw, size = as_raw(x), batch_size(self.subject)
        if (count := count_rows(raw)) <= size:
            return self._match(raw) if count else np.zeros(0, np.intp)
        parts = (take(raw, slice(start, start + size)) for start in range(0, count, size))
        return np.concatenate(list(map(self._match, parts)))

    def write_matches(
        self,
        data: Any,
        path: str | os.PathLike[str],
        columns: Columns | None = None,
        progress: Progress = no_progress,
    ) -> Counter[str]:
        """As id,rule,status,conclusion in input order. Counts the rows by status, "" for none."""
        cells = [*([at, rule.status, rule.conclusion] for at, rule in enumerate(self)), [""] * 3]
        counts: Counter[str] = Counter()
        with csv_rows(path) as write:
            write(["id", "rule", "status", "conclusion"])
            for ids, found in self._match_rows(data, columns, progress):
                for name, at in zip(ids, found.tolist(), strict=True):
                    write([name, *cells[at]])
                    counts[str(cells[at][1])] += 1
        return counts

    def prove(
        self,
        timeout: float = 60.0,
        workers: int | None = None,
        progress: Progress = no_progress,
        *,
        ray: str | None = None,
    ) -> "Rules":
        """The same rules, each decided again from scratch within `timeout` seconds."""
        subject = self.subject
        subject.check_weights()
        check_search(timeout, workers)
        with one_blas_thread(), open_workers(workers, ray) as pool:
            record = recheck(subject, self.record, timeout, pool, progress)
        return Rules(subject, record.model_copy(update={"canary": canary(subject, self.region)}))

    def attack(
        self,
        x: Any = None,
        epsilon: float | None = None,
        *,
        limit: int = LIMIT,
        seed: int = 0,
        columns: Columns | None = None,
    ) -> list[Adversarial]:
        """Adversarial examples, sought from the rules' counterexamples and beyond their edges."""
        with one_blas_thread():
            return attack(self, x, epsilon, limit, seed, columns)

    def distill(self, likely: bool = False) -> Distilled:
        """A classifier that stops at the layer when a proved rule matches, or also a likely one."""
        return Distilled(self.only("proved", *["likely"] * likely))

    def save_vnnlib(self, folder: str | os.PathLike[str], tail: bool = False) -> None:
        """A VNN-LIB 2.0 query for each rule, which is unsat if the rule holds, and their network.

        With `tail` that is only what follows the rules' layer, which is far quicker to check.
        """
        write_queries(self.subject, self.record, folder, tail)

    def to_frame(self) -> "pyarrow.Table":
        """One row for each rule. `.to_pandas()` and `polars.from_arrow` convert it."""
        import pyarrow

        columns: dict[str, Any] = {"rule": range(len(self))}
        columns["conclusion"] = [self.conclusion_text(rule.conclusion) for rule in self]
        columns["precondition"] = [self.precondition_text(rule) for rule in self]
        columns["conditions"] = [len(rule.conditions) for rule in self]
        for name in ("status", "support", "precision", "recall", "precision_bound"):
            columns[name] = [getattr(rule, name) for rule in self]
        return pyarrow.table({name: list(values) for name, values in columns.items()})

    def conclusion_text(self, conclusion: Conclusion) -> str:
        names = self.record.classes
        if names and isinstance(conclusion, int) and conclusion < len(names):
            return f"class = {names[conclusion]}"
        return self.subject.outputs.show(conclusion)

    def condition_texts(self, rule: Rule) -> list[str]:
        return precondition(rule.conditions, self.layer, self.subject.schema) or ["true"]

    def precondition_text(self, rule: Rule) -> str:
        return " and ".join(self.condition_texts(rule))

    def region_text(self) -> list[str]:
        return self.region.describe(self.subject.schema) if self.region else []

    def __str__(self) -> str:
        lines = [f"Rules of {self.record.model.name} at layer {self.layer}"]
        lines += [f"  for {line}" for line in self.region_text()]
        for at, rule in enumerate(self):
            text = f"{self.precondition_text(rule)} => {self.conclusion_text(rule.conclusion)}"
            lines.append(f"{at} ({rule.status}): {text}")
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status, n in Counter(r.status for r in self).items())
        return f"<Rules of {self.record.model.name} at layer {self.layer}: {counts or 'none'}>"

    @cached_property
    def matcher(self) -> tuple[Matcher, NDArray[np.intp]]:
        """With the number in this list of each of its rules, and then -1."""
        numbers = [at for at, rule in enumerate(self) if rule.status in IN_USE]
        numbers.sort(key=lambda at: IN_USE.index(self[at].status))
        return Matcher([self[at].conditions for at in numbers]), np.array([*numbers, -1])

    def _match(self, raw: Raw) -> NDArray[np.intp]:
        self.subject.check_bytes(raw, None if self.region is None else self.region.ends)
        with one_blas_thread() if count_rows(raw) > FEW_ROWS else nullcontext():
            return self.match_reading(
                self.subject.read(raw, self.matcher[0].neurons, outputs=False)
            )

    def match_reading(self, reading: Reading) -> NDArray[np.intp]:
        """For values of the matcher's neurons."""
        matcher, numbers = self.matcher
        usable = reading.finite
        if self.region is not None and reading.x is not None:
            usable = usable & within(reading.x, self.region.ends, self.subject.schema)
        if usable.all():
            return numbers[matcher(reading.values)]
        found = np.full(len(usable), -1)
        found[usable] = numbers[matcher(reading.values[usable])]
        return found

    def _match_rows(
        self, data: Any, columns: Columns | None, progress: Progress
    ) -> Iterator[tuple[list[str], NDArray[np.intp]]]:
        dataset = open_rows(data, columns, self.subject.schema, self.record.columns)
        for batch in batches(dataset, self.subject, "Matching", progress):
            found = np.full(len(batch.ids), -1)
            if len(readable := np.delete(np.arange(len(found)), list(batch.faults))):
                with blaming(dataset.name):
                    found[readable] = self._match(batch.inputs)
            yield batch.ids, found

    def _check(self) -> None:
        subject, region = self.subject, self.region
        for conclusion in {rule.conclusion for rule in self}:
            subject.outputs.conclusions(conclusion)
        if subject.setup.provable and region is None:
            raise StoreError("it has no region")
        if region is not None and len(region.lower) != np.prod(subject.setup.input_shape or 0):
            raise StoreError("its region is for other inputs")
        if subject.setup.provable and not subject.by_model:
            network = subject.network
            width = (
                network.layers[subject.depth - 1].pre.size if subject.depth else network.input_size
            )
            if width != subject.setup.width:
                raise StoreError(f"its layer has {width} neurons")
        stored = np.array(self.record.canary)
        if len(stored) and any(rule.status == "proved" for rule in self):
            gap = abs(np.array(canary(subject, region)) - stored).max()
            if not gap <= (self.record.margin or 0) + 1e-5 * abs(stored).max():
                raise StoreError("the weights are the same, but the model computes something else")


def canary(subject: Subject, region: Region | None) -> tuple[float, ...]:
    """Some outputs at three points that follow from the region alone."""
    assert region is not None
    shares = (np.arange(1, 3 * len(region.lower) + 1) * 0.618034 % 1).reshape(3, -1)
    x = region.ends[0] + shares * (region.ends[1] - region.ends[0])
    return tuple(subject.run(x)[:, :16].ravel().clip(-1e30, 1e30).tolist())
