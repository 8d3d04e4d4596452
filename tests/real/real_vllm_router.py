"""vllm-project/router's own program, on loopback."""

from contextlib import ExitStack, suppress

import msgpack
import zmq

from harness import Client, Process, reserve_port

HOST = "127.0.0.1"


class VllmRouter(Process):
    """Stands before a scripted split fleet."""

    def __init__(self, program, fleet, arguments, log_path):
        with ExitStack() as stack:
            reserved = [stack.enter_context(reserve_port(HOST)) for _ in range(3)]
            self.port, metrics_port, registration_port = (s.getsockname()[1] for s in reserved)
        command = [
            *(program, *fleet.arguments(registration_port), *arguments),
            *("--host", HOST, "--port", self.port),
            *("--prometheus-host", HOST, "--prometheus-port", metrics_port),
            *("--worker-startup-check-interval", 1),
        ]
        super().__init__(command, log_path)
        self._registrations = fleet.registrations()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        if self._registrations:
            self._socket.connect(f"tcp://{HOST}:{registration_port}")

    def stop(self):
        self._context.destroy(linger=0)
        self.terminate()

    def post(self, target, body, headers=()):
        """Tries until the port is open and the engines are known. It sends them nothing before."""

        def attempt():
            with suppress(ConnectionRefusedError), Client(HOST, self.port) as client:
                for message in self._registrations:
                    self._socket.send(msgpack.packb(message))
                response = client.post(target, body, headers)
                return response.status != 503 and response

        return self.wait_until(attempt, "it to serve", timeout=60)
