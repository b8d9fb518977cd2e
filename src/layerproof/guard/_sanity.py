"""Stop a fit whose labels plainly do not belong with the model's predictions."""

from collections import Counter

from layerproof.data import Classes
from layerproof.errors import DataError
from layerproof.guard._recording import Recording

CLASS_ORDER = "the classes are in another order than the model's (give its order with --classes)"


def measured_accuracy(recording: Recording, classes: Classes) -> float | None:
    """The model's accuracy on these rows, or None without labels."""
    if not recording.labelled:
        return None
    right = sum(rows for (label, guess), rows in recording.confusion.items() if label == guess)
    accuracy, chance = right / recording.confusion.total(), 1 / classes.count
    if accuracy < chance + 0.1 * (1 - chance):
        raise DataError(
            f"{recording.name}: the model's accuracy is {accuracy:.1%}, near chance ({chance:.1%}) "
            f"or below. Likely causes: {CLASS_ORDER}; the inputs are scaled or arranged otherwise "
            "than in training (--mean, --std, --resize, --transform, --features); or the weights "
            "were not loaded (--weights)"
        )
    if cycle := _exchanged(recording.confusion):
        names = [classes.name(at) for at in cycle]
        raise DataError(
            f"{recording.name}: the model's accuracy is {accuracy:.1%}, and it takes "
            + ", ".join(f"{a} for {b}" for a, b in zip(names, [*names[1:], names[0]], strict=True))
            + f" nearly every time. Most likely {CLASS_ORDER}"
        )
    return accuracy


def _exchanged(confusion: Counter[tuple[int, int]]) -> list[int]:
    """Classes that are taken for one another in a ring, which no trained model does."""
    totals: Counter[int] = Counter()
    for (label, _), rows in confusion.items():
        totals[label] += rows
    taken_for = {
        label: guess
        for (label, guess), rows in confusion.items()
        if label != guess and rows >= max(5, 0.7 * totals[label])
    }
    for start in taken_for:
        ring = [start]
        while (following := taken_for.get(ring[-1])) is not None and following not in ring:
            ring.append(following)
        if following == start:
            return ring
    return []
