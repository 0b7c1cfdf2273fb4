import pytest
from engines import RUNNABLE_ISAS


@pytest.fixture(params=RUNNABLE_ISAS, ids=lambda isa: isa.name, scope="session")
def isa(request):
    return request.param
