import os

import pytest

from support.model_runs import Weather

_WANTS_REAL_MODEL = os.environ.get("MANYWIRE_REAL_MODEL") and os.environ.get("OPENAI_BASE_URL")
collect_ignore = [] if _WANTS_REAL_MODEL else ["test_real_model.py"]


@pytest.fixture(autouse=True)
def no_real_provider(request, monkeypatch):
    if request.path.name != "test_real_model.py":
        for name in list(os.environ):
            if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)


@pytest.fixture
def weather():
    return Weather()


@pytest.fixture(params=[False, True], ids=["whole", "bytewise"])
def bytewise(request):
    return request.param
