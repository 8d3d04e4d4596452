import resource

import pytest

from .processes import EngineProcess


@pytest.fixture(autouse=True, scope="session")
def descriptor_limit():
    """Raises it to the hard limit, for the clients here and for the engines that inherit it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard


@pytest.fixture
def spawn_engine(cleanup, tmp_path):
    def spawn(mode="normal"):
        engine = EngineProcess(tmp_path)
        cleanup.callback(engine.close)
        engine.set_mode(mode)
        return engine

    return spawn


@pytest.fixture
def figure(request):
    """Takes a line for the summary at the end of the run."""
    return lambda text: request.node.user_properties.append(("figure", text))


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, text in report.user_properties:
            if name == "figure":
                terminalreporter.write_line(f"{report.head_line}: {text}")
