import pytest

from allocbench.traces import TraceError, read


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file whose name says nothing of its format."""

    def save(content, name="input"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def refusal():
    """The message for a file that must be refused, less the file's name at its start."""

    def refusal(path):
        with pytest.raises(TraceError) as caught:
            read(path)
        message = str(caught.value)
        assert message.isprintable()
        assert message.startswith(f"{path}: ")
        return message.removeprefix(f"{path}: ")

    return refusal
