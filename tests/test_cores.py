import numpy as np
import pytest

from unfunnel import cores


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 3)


@pytest.mark.parametrize(
    ("length", "worthwhile", "count"), [(10, 99, 3), (10, 2.5, 2), (2, 99, 2), (0, 99, 1)]
)
def test_the_pieces_cover_the_length_in_order(length, worthwhile, count):
    with cores.on_cores(None):
        pieces = cores.in_pieces(lambda piece: np.arange(length)[piece], length, worthwhile)
    assert len(pieces) == count and np.concatenate(pieces).tolist() == list(range(length))


def test_a_piece_is_not_split_again_and_keeps_numpy_s_error_state():
    def work(piece):
        return len(cores.in_pieces(str, 9, 9)), np.geterr()["divide"]

    with cores.on_cores(None), np.errstate(divide="ignore"):
        assert cores.in_pieces(work, 9, 9) == [(1, "ignore")] * 3
