import pytest

from tokenglass.documents.reading import Reader


@pytest.fixture(scope="module")
def read_document():
    """One child process serves all of a module's files."""
    with Reader() as reader:
        yield lambda data, name="file": reader.read(data, name)
