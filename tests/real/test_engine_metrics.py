"""Pages written by the metrics code of vLLM and SGLang themselves, against the router's scrape."""

import subprocess
from pathlib import Path

from test_vllm_events import release  # noqa: F401

from downloads import CACHE
from harness import reply_with, worker_urls

WRITER = Path(__file__).with_name("metrics_writer.py")


def test_load_cache_size_and_sleep_are_read(release, engine, start_router, report):  # noqa: F811
    package = release.partition("-")[0]
    programs = CACHE / release / "bin"
    install = [programs / "pip", "install", "--quiet", "--no-deps", "prometheus-client==0.27.0"]
    subprocess.run(install, check=True)
    page = subprocess.check_output([programs / "python", WRITER, package])
    engine.routes["/metrics"] = reply_with(page, content_type="text/plain")

    router = start_router(worker_urls(engine))
    router.wait_for_metric("kvroute_engine_cache_tokens", 3200)
    metrics = router.metrics()
    assert metrics.value("kvroute_engine_foreign_requests") == 10
    assert metrics.value("kvroute_engine_waiting_requests") == 4
    assert metrics.value("kvroute_engine_cache_usage_ratio") == 0.5
    assert metrics.value("kvroute_engine_asleep") == (package == "vllm")
    assert metrics.value("vllm_router_active_workers") == (2 if package == "vllm" else 1)
    report(f"{release}: a page for two ranks has {len(page) // 1024} KiB")
