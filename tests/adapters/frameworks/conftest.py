import pytest
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI


@pytest.fixture
async def model_for():
    async with AsyncOpenAI(api_key="k", max_retries=0) as client:

        def make(mock):
            client.base_url = mock.url
            clients = {"root_async_client": client, "async_client": client.chat.completions}
            return ChatOpenAI(model="m", api_key="k", base_url=mock.url, **clients)

        yield make
