"""A vLLM platform that has no accelerator and no compiled kernels."""

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class CpuPlatform(Platform):
    _enum = PlatformEnum.OOT  # This is vLLM's name for a platform that a plug-in provides.
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "cpu_worker.CpuWorker"
        vllm_config.scheduler_config.async_scheduling = False

    @classmethod
    def import_kernels(cls):
        """The wheel's kernels need a GPU, and the worker uses none of them."""

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        """The worker takes any block size."""

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def get_device_name(cls, device_id=0):
        return "cpu"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 16 << 30

    @classmethod
    def inference_mode(cls):
        return torch.no_grad()

    @classmethod
    def set_device(cls, device):
        """There is only one device."""

    @classmethod
    def manual_seed_all(cls, seed):
        """The device has no random generator apart from PyTorch's own."""
