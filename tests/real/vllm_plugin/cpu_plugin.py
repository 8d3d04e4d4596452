"""A plug-in with which vLLM's own wheel runs, unpatched, on a machine that has no GPU.

With this folder on PYTHONPATH, vLLM finds the plug-in through the entry point in the `.dist-info`
folder. vLLM loads this module before it can import a platform, so the module imports nothing.
"""


def platform_class_name():
    return "cpu_platform.CpuPlatform"
