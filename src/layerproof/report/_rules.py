"""The page for rules."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from layerproof.report._boxes import Inputs, Range, box_of, neuron_scale
from layerproof.report._coverage import coverage_ranges
from layerproof.report._page import Part, page, part
from layerproof.rules import Rule, Rules

MAX_CARDS, MAX_NEURONS = 20, 64
IN_USE = ("proved", "likely", "unknown")


@dataclass(frozen=True)
class Entry:
    """A rule in words and, if it gets a card, in pictures."""

    number: int
    rule: Rule
    conditions: list[str]
    conclusion: str
    ranges: list[Range] = field(default_factory=list)
    neurons: list[tuple[float, float]] = field(default_factory=list)
    """Where the box starts and stops on each, as shares of the neuron's scale."""
    pictures: dict[str, str] = field(default_factory=dict)
    witness: str = ""


@dataclass(frozen=True)
class Group:
    """The rules with one conclusion."""

    name: str
    statuses: Counter[str]
    by_proved: tuple[float, float] | None
    by_any: tuple[float, float] | None


def rules_page(rules: Rules, title: str) -> str:
    """What `infer_rules` found, or `Rules.prove` decided."""
    return page(title, "rules", rules_part(rules))


def rules_part(rules: Rules, max_cards: int = MAX_CARDS) -> Part:
    entries = [
        Entry(at, rule, rules.condition_texts(rule), rules.conclusion_text(rule.conclusion))
        for at, rule in enumerate(rules)
    ]
    featured = _featured(rules, max_cards)
    concluded = {rule.conclusion for rule in rules if rule.status in IN_USE}
    by_class = any(isinstance(rule.conclusion, int) for rule in rules)
    classes = range(rules.subject.outputs.classes if by_class else 0)
    groups, usual = _groups(rules), rules.record.proved_coverage or 0
    thin = [group for group in groups if group.by_proved and group.by_proved[1] < usual / 2]
    return part(
        "rules.html",
        record=rules.record,
        statuses=Counter(rule.status for rule in rules),
        cards=_drawn([entries[at] for at in sorted(featured)], rules),
        others=[entry for entry in entries if entry.number not in featured],
        groups=groups,
        weakest=min((rule.precision_bound or 0 for rule in rules.only("likely")), default=0),
        thin=min(thin, key=lambda group: group.by_proved or (), default=None),
        sums=any(len(each.neurons) > 1 for at in featured for each in rules[at].conditions),
        classes=len(classes),
        proved_classes=len({rule.conclusion for rule in rules.only("proved")} & set(classes)),
        bare=[
            rules.conclusion_text(at).removeprefix("class = ")
            for at in classes
            if at not in concluded
        ],
        judged=any(rule.conclusion in ("right", "wrong") for rule in rules),
        region=rules.region_text(),
    )


def _featured(rules: Rules, most: int) -> set[int]:
    """The refuted, and then each conclusion's first rule before any one's second."""
    turns: Counter[int | str] = Counter()
    ranks = []
    for at, rule in enumerate(rules):
        ranks.append((rule.status != "refuted", turns[rule.conclusion], at))
        turns[rule.conclusion] += 1
    return {at for *_, at in sorted(ranks)[:most]}


def _groups(rules: Rules) -> list[Group]:
    record = rules.record
    by_proved, by_any = (
        coverage_ranges(rules.only(*statuses), share and share * record.held_out)
        for statuses, share in ((["proved"], record.proved_coverage), (IN_USE, record.coverage))
    )
    counts: dict[int | str, Counter[str]] = defaultdict(Counter)
    for rule in rules:
        counts[rule.conclusion][rule.status] += 1
    order = sorted(counts, key=lambda key: key if isinstance(key, int) else -1)
    return [
        Group(rules.conclusion_text(key), counts[key], by_proved.get(key), by_any.get(key))
        for key in order
    ]


def _drawn(entries: list[Entry], rules: Rules) -> list[Entry]:
    subject, setup = rules.subject, rules.record.model
    image = setup.input_shape if subject.is_picture else None
    inputs = Inputs(rules.region, subject.schema, image) if rules.region else None
    layer = None
    if rules.layer != "input" and setup.width <= MAX_NEURONS:
        layer = Inputs(neuron_scale(rules, setup.width), subject.schema, None)
    return [_with_pictures(entry, inputs, layer, rules.layer == "input") for entry in entries]


def _with_pictures(
    entry: Entry, inputs: Inputs | None, layer: Inputs | None, over_inputs: bool
) -> Entry:
    rule = entry.rule
    if layer:
        starts, stops = layer.shares(box_of(rule, layer.region.ends)).tolist()
        entry = replace(entry, neurons=list(zip(starts, stops, strict=True)))
    if inputs is None:
        return entry
    shown = {}
    if over_inputs:
        box = box_of(rule, inputs.region.ends)
        shown = {"lowest values": box[0], "highest values": box[1]}
        entry = replace(entry, ranges=[] if inputs.image else inputs.ranges(box))
    if rule.witness and len(rule.witness) == len(inputs.region.lower):
        shown["the input that breaks it"] = np.array(rule.witness)
        entry = replace(entry, witness="" if inputs.image else inputs.values(rule.witness))
    pictures = {caption: inputs.picture(x) for caption, x in shown.items() if inputs.image}
    return replace(entry, pictures=pictures)
