"""A real Prometheus on loopback."""

import json
import shutil
from contextlib import suppress
from urllib.parse import urlencode

import pytest

from harness import Client, Process, reserve_port

HOST = "127.0.0.1"


class Prometheus(Process):
    """Scrapes each job's port five times a second, and labels it as in the namespace `serving`."""

    def __init__(self, folder, **jobs):
        if not shutil.which("prometheus"):
            pytest.fail("prometheus is not on PATH; scripts/test --real provides it", False)
        scrapes = [
            {
                "job_name": job,
                "scrape_interval": "200ms",
                "static_configs": [
                    {"targets": [f"{HOST}:{port}"], "labels": {"namespace": "serving"}}
                ],
            }
            for job, port in jobs.items()
        ]
        settings = folder / "prometheus.yaml"
        settings.write_text(json.dumps({"scrape_configs": scrapes}))
        with reserve_port(HOST) as reservation:
            self.port = reservation.getsockname()[1]
        command = [
            *("prometheus", f"--config.file={settings}", f"--storage.tsdb.path={folder}/data"),
            f"--web.listen-address={HOST}:{self.port}",
        ]
        super().__init__(command, folder / "prometheus.log")

        def scraping():
            with suppress(ConnectionError):
                return self._get("/-/ready").status == 200 and sum(self.values("up")) == len(jobs)

        self.wait_until(scraping, "its first scrapes", timeout=60)

    def values(self, query):
        """The values of an instant query, which must be valid."""
        response = self._get("/api/v1/query?" + urlencode({"query": query}))
        assert response.status == 200, (query, response.body)
        return [float(series["value"][1]) for series in response.json()["data"]["result"]]

    def wait_for(self, query, expected):
        self.wait_until(lambda: self.values(query) == expected, f"{query} to be {expected}")

    def _get(self, path):
        with Client(HOST, self.port) as client:
            return client.request("GET", path)
