import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from masklab.data.hashing import hash_cells

texts = st.none() | st.text("ab\0é", max_size=12) | st.text("ab", min_size=120, max_size=140)


@given(st.lists(texts, min_size=1))
def test_cells_share_a_hash_only_if_equal_wherever_they_stand(cells):
    column = pa.array(["first", *cells], pa.string())[1:]
    hashes = hash_cells(column).tolist()
    assert hashes == [hash_cells(pa.array([cell], pa.string()))[0] for cell in cells]
    assert hashes == hash_cells(column.dictionary_encode()).tolist()
    assert len(set(hashes)) == len(set(cells))
