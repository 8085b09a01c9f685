"""A Prometheus of a test's own, on loopback."""

import json
import shutil

import aiohttp
import anyio

from support.services import Service


class Prometheus(Service):
    """Scrapes these ports every second."""

    def __init__(self, *ports):
        self._targets = [f"127.0.0.1:{port}" for port in ports]

    def prepare(self):
        assert shutil.which("prometheus"), "prometheus is missing: apt-get install prometheus"
        job = {"job_name": "manywire", "static_configs": [{"targets": self._targets}]}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
        (self.folder / "config.yml").write_text(json.dumps(config))
        address = f"--web.listen-address=127.0.0.1:{self.port}"
        return ["prometheus", "--config.file=config.yml", "--storage.tsdb.path=data", address]

    async def query(self, query):
        """Return the series that a query gives now. There are none while Prometheus starts."""
        url = f"http://127.0.0.1:{self.port}/api/v1/query"
        async with aiohttp.request("GET", url, params={"query": query}) as response:
            assert response.status in (200, 503), await response.text()
            return (await response.json())["data"]["result"] if response.ok else []

    async def until(self, query, value):
        """Wait until a query gives one series, with this value."""
        found = None
        with anyio.move_on_after(40):
            while (found := [float(s["value"][1]) for s in await self.query(query)]) != [value]:
                await anyio.sleep(0.2)
        assert found == [value], query
