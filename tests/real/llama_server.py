"""One real llama.cpp server on loopback."""

from contextlib import suppress

from harness import Client, Metrics, Process, reserve_port

HOST = "127.0.0.1"
MODEL = "smollm2"
SLOTS = 4


class LlamaServer(Process):
    models = [MODEL]

    def __init__(self, program, weights, log_path, flags=()):
        with reserve_port(HOST) as reservation:
            self.port = reservation.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        command = [
            *(program, "--model", weights, "--alias", MODEL, "--host", HOST, "--port", self.port),
            *("--threads", 1, "--parallel", SLOTS, "--ctx-size", SLOTS * 1024, "--metrics"),
            *flags,
        ]
        super().__init__(command, log_path)

    def wait_until_loaded(self):
        def healthy():
            with suppress(ConnectionError):
                return self._get("/health").status == 200

        self.wait_until(healthy, "the model to load", timeout=120)

    def prefilled_tokens(self):
        """The prompt tokens that it has had to compute, by its own count."""
        return Metrics(self._get("/metrics").body.decode()).value("llamacpp:prompt_tokens_total")

    def _get(self, path):
        with Client(HOST, self.port) as client:
            return client.request("GET", path)
