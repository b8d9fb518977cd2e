import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from layerproof.rules import Condition
from layerproof.rules._matcher import Matcher

COMPARE = {"<=": np.less_equal, ">=": np.greater_equal, ">": np.greater}


@settings(max_examples=30)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 3, 70, 200]), st.sampled_from([0, 1, 50, 4000]))
def test_the_first_rule_that_holds_is_found(seed, count, rows):
    """In quarters, so that sums are exact and many values lie on a bound."""
    random = np.random.default_rng(seed)

    def condition():
        neurons = random.permutation(6)[: random.choice([1, 1, 1, 2, 3])].tolist()
        weights = [1.0] if random.random() < 0.9 else [-2.0]
        weights += random.choice([-0.5, 0.25, 1], len(neurons) - 1).tolist()
        relation = random.choice(list(COMPARE))
        return Condition(tuple(neurons), tuple(weights), relation, random.integers(-2, 9) / 4)

    rules = [tuple(condition() for _ in range(random.integers(4, 9))) for _ in range(count)]
    rules += [()] * (seed % 2)
    values, expected = random.integers(-4, 12, (rows, 6)) / 4, np.full(rows, -1)
    for number, rule in reversed(list(enumerate(rules))):
        holds = [COMPARE[c.relation](values[:, c.neurons] @ c.weights, c.bound) for c in rule]
        expected[np.all([np.ones(rows, bool), *holds], 0)] = number
    matcher = Matcher(rules)
    assert matcher(values[:, matcher.neurons]).tolist() == expected.tolist()
