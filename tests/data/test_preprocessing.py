import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import QuantileTransformer

from masklab.data.encoded import from_arrow, to_arrow
from masklab.data.preprocessing import GAP, RARE, Encoding, Preprocessor
from masklab.data.rows import Batch, StreamedRows
from masklab.data.schema import ROW_ID, Schema
from masklab.data.text import load_text_model
from masklab.errors import ConfigError

SCHEMA = Schema(numeric=("x",), categorical=("c",), target="y", task="regression")


def table(x, c=None):
    n_rows = len(x)
    columns = {"x": pa.array(x, pa.float64()), "c": pa.array(c or ["a"] * n_rows, pa.string())}
    return pa.table({**columns, "y": np.arange(n_rows, dtype=float), ROW_ID: np.arange(n_rows)})


def fit(*shards, scaling="quantile", min_count=1, max_categories=10):
    encoding = Encoding(scaling=scaling, min_count=min_count, max_categories=max_categories)
    return Preprocessor.fit(SCHEMA, lambda: shards, encoding)


def test_quantile_scaling_is_scikit_learns_away_from_the_ends():
    x = np.random.default_rng(0).lognormal(size=30_000)
    expected = QuantileTransformer(output_distribution="normal", subsample=None).fit_transform(
        x[:, None]
    )
    ours = fit(table(x)).transform(table(x))["num"]
    inner = np.abs(expected) < 2
    np.testing.assert_allclose(ours[inner], expected[inner], atol=0.02)


@pytest.mark.parametrize("scaling", ["quantile", "standard", "none"])
@pytest.mark.parametrize(
    "train", [[1.0, 2.0, None], [5.0, 5.0, 5.0], [None] * 3, [1e300, -1e300, 0]]
)
def test_gaps_stay_gaps_and_values_stay_finite(scaling, train):
    preprocessor = fit(table(train), scaling=scaling)
    batch = Batch.of(preprocessor.transform(table([None, 1e308, np.inf], ["a", None, "a"])))
    assert batch.missing.tolist() == [[True, False], [False, True], [True, False]]
    assert batch.num.isfinite().all()


def test_a_capped_vocabulary_keeps_the_commonest_and_unseen_is_not_missing():
    shards = table([0] * 4, ["d", "c", "a", "e"]), table([0] * 5, ["a", "b", "b", "c", "b"])
    preprocessor = fit(*shards, max_categories=3)
    codes = preprocessor.transform(table([0] * 6, ["b", "a", "c", "d", "new", None]))["cat"]
    assert codes[:, 0].tolist() == [1, 2, 3, RARE, RARE, GAP]


def test_arrays_survive_parquet_also_without_categorical_columns():
    arrays = {
        "num": np.float32([[1, np.nan]]),
        "cat": np.empty((1, 0), np.int32),
        "row_id": np.array([7]),
    }
    np.testing.assert_equal(from_arrow(to_arrow(arrays)), arrays)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 16))
def test_a_stream_gives_every_row_once_and_only_its_last_batch_is_short(block_sizes, size):
    ids = np.split(np.arange(sum(block_sizes)), np.cumsum(block_sizes)[:-1])
    blocks = [{"row_id": i, "num": i[:, None] * 1.0, "cat": i[:, None]} for i in ids]
    batches = list(StreamedRows(lambda: blocks).batches(size, shuffle_seed=1))
    assert all(len(batch) == size for batch in batches[:-1])
    assert sorted(torch.cat([batch.row_id for batch in batches])) == list(range(sum(block_sizes)))
    assert all((batch.num[:, 0] == batch.row_id).all() for batch in batches)


def test_a_text_vector_is_the_mean_of_its_word_pieces(tmp_path):
    """MaskTab's eq. 1-2, on a tiny BERT saved as a folder."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "loan", "##s", "age"]
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertModel(BertConfig(vocab_size=len(words), intermediate_size=8, **sizes))
    model.save_pretrained(tmp_path)
    pieces = model.get_input_embeddings().weight.detach().numpy()
    embed, _ = load_text_model(str(tmp_path))
    expected = [pieces[5:8].mean(axis=0), pieces[7], np.zeros(8)]
    np.testing.assert_allclose(embed(["Loans age", "age", " "]), expected, atol=1e-7)


def test_an_absent_text_model_is_never_replaced_in_silence():
    with pytest.raises(ConfigError, match="text_model=hash"):
        load_text_model("no/such/folder")
