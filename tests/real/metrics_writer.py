"""Prints a page made by an engine package's own metrics code, in the environment that has it.

Usage: metrics_writer.py PACKAGE. The engine has two data-parallel ranks. Each has 3 requests
running, 2 waiting and a cache of 1,600 tokens, half in use; and vLLM is asleep.

As in vllm_publisher.py, the rest of the package needs a GPU, and is mocked.
"""

import importlib.util
import re
import sys
import sysconfig
from pathlib import Path
from unittest.mock import MagicMock

import prometheus_client

PACKAGES = Path(sysconfig.get_path("purelib"))
RANKS = [0, 1]


def load(name):
    """Loads one module, with mocks for what it imports from its package and is not loaded yet."""
    path = PACKAGES / (name.replace(".", "/") + ".py")
    for imported in re.findall(r"^(?:from|import) ((?:vllm|sglang)\S*)", path.read_text(), re.M):
        for module in imported, imported.partition(".")[0]:
            sys.modules.setdefault(module, MagicMock())
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def fill_vllm():
    for helper in ("utils", "buckets"):
        if (PACKAGES / f"vllm/v1/metrics/{helper}.py").exists():
            load(f"vllm.v1.metrics.{helper}")
    config = MagicMock(lora_config=None)
    config.model_config.configure_mock(served_model_name="tiny-model", max_model_len=131072)
    config.observability_config.configure_mock(kv_cache_metrics=False, custom_histogram_buckets={})
    config.cache_config.metrics_info = lambda: {"block_size": "16", "num_gpu_blocks": "100"}

    logger = load("vllm.v1.metrics.loggers").PrometheusStatLogger(config, RANKS)
    logger.log_engine_initialized()
    logger.record_sleep_state(sleep=1, level=1)
    for rank in RANKS:
        logger.gauge_scheduler_running[rank].set(3)
        logger.gauge_scheduler_waiting[rank].set(2)
        logger.gauge_kv_cache_usage[rank].set(0.5)


def fill_sglang():
    load("sglang.srt.observability.utils")
    module = load("sglang.srt.observability.metrics_collector")
    module.get_schedule = lambda: MagicMock(prefill_delayer_max_delay_passes=30)
    labels = dict.fromkeys(["model_name", "tp_rank", "pp_rank", "moe_ep_rank", "dp_rank"], 0)
    collector = module.SchedulerMetricsCollector(labels | {"priority": ""}, MagicMock())
    for rank in RANKS:
        for tensor_rank in range(2):
            collector.labels |= {"dp_rank": rank, "tp_rank": tensor_rank}
            collector._log_gauge_queue_count(
                collector.num_running_reqs, module.QueueCount(3, {1: 1, 2: 2})
            )
            collector._log_gauge_queue_count(collector.num_queue_reqs, module.QueueCount(2))
            collector._log_gauge(collector.token_usage, 0.5)
            collector._log_gauge(collector.max_total_num_tokens, 1600)


if __name__ == "__main__":
    {"vllm": fill_vllm, "sglang": fill_sglang}[sys.argv[1]]()
    sys.stdout.buffer.write(prometheus_client.generate_latest())
