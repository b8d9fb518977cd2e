import pytest
from small import random_module, uniform

import layerproof as lp


@pytest.fixture(scope="session")
def module():
    return random_module([3, 8, 6, 6, 3], seed=3)


@pytest.fixture(scope="session", params=["input", 2])
def inferred(request, module):
    options = {"region": (-1, 1), "max_rules": 6, "budget": 15, "workers": 1}
    return lp.infer_rules(module, uniform(3000, 3), layer=request.param, **options)


@pytest.fixture
def claim():
    """Rules that are written out, and then decided."""

    def decide(model, *rules, data, timeout=5, **options):
        empty = lp.infer_rules(model, data, prove=False, **options)
        stated = lp.Rules(empty.subject, empty.record.model_copy(update={"rules": rules}))
        return stated.prove(timeout, workers=1)

    return decide
