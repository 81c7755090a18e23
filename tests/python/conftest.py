import os

import pytest

from tests.harness.prefect_api import Api


@pytest.fixture
def api(prefect_server):
    return Api(prefect_server, os.environ.get("PREFECT_API_AUTH_STRING"))
