import functools

import pytest

from support.openai_client import complete


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request):
    return functools.partial(complete, stream=request.param)
