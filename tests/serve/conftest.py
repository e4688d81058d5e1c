from pathlib import Path

import pytest
from serving import MODULES, Server


@pytest.fixture
def serve(tilewise, monkeypatch):
    """Starts servers on the folder "models". Those that still run are stopped after the test."""
    monkeypatch.delenv("TILEWISE_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    Path("models").mkdir()
    servers = []

    def start(*flags, **options):
        servers.append(Server(tilewise, *flags, **options))
        return servers[-1]

    yield start
    try:
        for server in servers:
            if server.process.poll() is None:
                server.stop()
    finally:
        for server in servers:
            server.kill()


@pytest.fixture(params=MODULES)
def protocol(request):
    return request.param
