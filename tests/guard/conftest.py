import pytest
from toys import blob_model, blobs

import layerproof as lp


@pytest.fixture(scope="session")
def model():
    return blob_model()


@pytest.fixture(scope="session", params=["learned", "dissector", "msp"])
def guard(request, model):
    """Every method passes the tests that take this."""
    return lp.Guard.fit(
        model, blobs(600, 0), calibration=blobs(3000, 1), max_error=0.02, method=request.param
    )
