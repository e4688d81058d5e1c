import pytest
from serving import MODULES


@pytest.fixture(params=MODULES)
def protocol(request):
    return request.param
