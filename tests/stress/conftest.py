import pytest

from .processes import EngineProcess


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


def write_table(terminalreporter, cells):
    """Writes the Markdown table of these (row, column, text) cells."""
    texts = {(row, column): text for row, column, text in cells}
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*texts, strict=True))
    lines = [["Fault", *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(texts.get((row, column), "") for column in columns)] for row in rows]
    for line in lines:
        terminalreporter.write_line(f"| {' | '.join(line)} |")


def pytest_terminal_summary(terminalreporter):
    cells = []
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, text in report.user_properties:
            if name == "figure":
                terminalreporter.write_line(f"{report.head_line}: {text}")
            elif name == "cell":
                cells.append(text)
    if cells:
        write_table(terminalreporter, cells)
