import pytest
from toys import blob_model, blobs

import layerproof as lp

METHODS = {
    "learned": {"attack_check": True, "max_error": 0.02},
    "dissector": {"max_error": 0.02},
    "msp": {"max_error": 0.02},
    "mahalanobis": {"perturbation": 0.01, "max_error": 0.06},
    "mutants": {"mutants": 20, "operator": "gf", "mutation_rate": 0.05, "max_error": 0.06},
}


@pytest.fixture(scope="session")
def model():
    return blob_model()


@pytest.fixture(scope="session", params=list(METHODS))
def guard(request, model):
    """Every method passes the tests that take this."""
    options = {"method": request.param, **METHODS[request.param]}
    return lp.Guard.fit(model, blobs(600, 0), blobs(3000, 1), **options)
