"""A configuration file that a test rewrites under a running router."""

import json
import signal

from .waiting import wait_until

RELOADS = "kvroute_config_reloads_total"


class SettingsFile:
    def __init__(self, path):
        self.path = path
        self.flags = ["--config", path]

    def write(self, settings):
        """Takes text, or a dict that becomes JSON with one key on each line from the second."""
        text = settings if isinstance(settings, str) else json.dumps(settings, indent=1)
        draft = self.path.with_suffix(".draft")
        draft.write_text(text)
        draft.replace(self.path)
        return self.flags

    def reload(self, router, settings):
        """Returns the refusal, or None if the router has taken the settings."""

        def outcomes():
            lines = router.output.splitlines()
            return [line for line in lines if "reloaded the settings" in line or "old set" in line]

        before = len(outcomes())
        # Stopped meanwhile, so that it cannot notice the change by itself and reload twice.
        router.send_signal(signal.SIGSTOP)
        self.write(settings)
        router.send_signal(signal.SIGHUP)
        router.send_signal(signal.SIGCONT)
        outcome = wait_until(lambda: outcomes()[before:], "a reload")[0]
        return outcome.partition("keeping the old settings: ")[2] or None


def static_settings(*engines, **more):
    return {
        "static_backends": ",".join(engine.url for engine in engines),
        "static_models": ",".join(engine.models[0] for engine in engines),
        **more,
    }
