"""Beyond predicting: impute, embed, explain and finetune."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from masklab import MaskLabClassifier, load
from masklab.errors import ConfigError
from support import SMALL, signal_frame, store_frame

pytestmark = pytest.mark.filterwarnings("ignore::masklab.errors.DataWarning")


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("masktab", {"mask_prob": 1.0, "epochs": 25, "patience": 25}),
        (
            "met",
            {
                "pretrain_epochs": 25,
                "epochs": 25,
                "patience": 1,
                "adv_weight": 0,
                "mask_ratio": 0.3,
            },
        ),
    ],
)
def test_impute_recovers_hidden_cells_in_their_units_and_keeps_the_rest(
    masklab, tmp_path, method, settings
):
    random = np.random.default_rng(0)
    a = random.normal(size=600)
    frame = pd.DataFrame(
        {
            "a": a,
            "b": 1000 + 50 * a,
            "kind": pd.Categorical(np.where(a > 0.2, "up", "down")),
            "is_up": a > 0.2,
        }
    )
    y = a + random.normal(size=600) > 0
    MaskLabClassifier(method, SMALL[method] | settings, 0).fit(frame, y).save(tmp_path / "m")
    gappy = frame.astype({"is_up": "boolean"}).assign(note="kept").set_axis(range(600, 0, -1))
    gappy.iloc[:100, 1], gappy.iloc[100:200, 2], gappy.iloc[200:300, 3] = np.nan, np.nan, pd.NA
    filled = load(tmp_path / "m").impute(gappy)
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy)
    assert np.abs(filled.b.to_numpy() - frame.b)[:100].mean() < 0.6 * np.abs(frame.b - 1000).mean()
    assert (filled.kind.to_numpy() == frame.kind)[100:200].mean() > 0.85
    assert (filled.is_up.to_numpy() == frame.is_up)[200:300].mean() > 0.85

    gappy.to_csv(tmp_path / "gappy.csv", index=False)
    masklab("impute", tmp_path / "m", tmp_path / "gappy.csv", "--out", tmp_path / "filled.csv")
    written = pd.read_csv(tmp_path / "filled.csv")
    assert (list(written), written.b.to_numpy()) == (list(gappy), pytest.approx(filled.b))


def test_a_filled_date_is_a_date_and_a_model_without_heads_is_refused(loans, tmp_path):
    _, frame, folder = loans
    filled = load(folder / "masktab").impute(
        frame.assign(opened=frame.opened.mask(frame.index < 9))
    )
    assert pd.to_datetime(filled.opened).between("2020-01-13", "2022-04-01").all()
    assert str(filled.opened[20]) == "2020-02-02"
    zoned = (
        pd.to_datetime(frame.opened, dayfirst=True)
        .dt.tz_localize("Asia/Tokyo")
        .mask(frame.index < 9)
    )
    assert load(folder / "met").impute(frame.assign(opened=zoned)).opened[9:].equals(zoned[9:])
    plain = MaskLabClassifier(config=SMALL["masktab"] | {"objective": "task", "epochs": 1})
    for model in (load(folder / "lightgbm"), plain.fit(frame[["amount", "noise"]], frame.y).model_):
        with pytest.raises(ConfigError, match="has not learned to rebuild"):
            model.impute(frame)


@pytest.mark.parametrize(("method", "width"), [("masktab", 16), ("met", 160)])
def test_embeddings_carry_the_signal(loans, masklab, tmp_path, method, width):
    _, frame, folder = loans
    masklab("embed", folder / method, folder / "signal.csv", "--out", tmp_path / "e.parquet")
    vectors = pd.read_parquet(tmp_path / "e.parquet").set_index("loan")
    assert (vectors.shape, list(vectors.index)) == ((800, width), list(frame.loan))
    assert LogisticRegression(max_iter=500).fit(vectors, frame.y).score(vectors, frame.y) > 0.85


def test_a_rows_effects_add_up_and_name_its_cause(loans, masklab, tmp_path):
    _, frame, folder = loans
    model, rows = load(folder / "lightgbm"), frame[:60]
    found = model.explain(rows, top=99)
    typical = model.model.predict(model.card.usual.typical_rows(model.schema))[:, 1].mean()
    effects = found.reasons.filter(like="effect_")
    assert effects.sum(axis=1).to_numpy() == pytest.approx(found.reasons.p_yes - typical, abs=1e-6)
    assert {"amount", "branch", "colour", "noise", "insured"} == set(found.importances.index[:5])
    assert found.importances["gappy"] < found.importances["amount"] / 5
    forced = found.reasons[(rows.branch == "007") & (rows.amount < 0) & (rows.noise < 0.4)]
    assert set(zip(forced.reason_1, forced.value_1, forced.effect_1 > 0, strict=True)) == {
        ("branch", "007", True)
    }

    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    shown = masklab(
        "explain", folder / "lightgbm", file, "--out", tmp_path / "why.csv", "--json"
    ).json
    assert shown["importances"] == pytest.approx(found.importances.to_dict())
    assert list(pd.read_csv(tmp_path / "why.csv").reason_3) == list(found.reasons.reason_3)
    assert "amount" in masklab("explain", folder / "met", file, "--samples", 2).out


@pytest.mark.parametrize("method", ["masktab", "masktab-plus", "met"])
def test_an_encoder_is_fine_tuned_on_another_kind_of_label(loans, store, masklab, tmp_path, method):
    _, frame, folder = loans
    prices = frame.assign(y=signal_frame("regression").y, unknown=1.5)
    store_frame(store, prices.query("branch == '100'"), tmp_path, "prices", id="loan")
    words = ["finetune", folder / method, "prices", "--out", tmp_path / "tuned", "--json"]
    ended = masklab(*words, "--set", "epochs=40")
    assert (ended.json["validation"]["rmse"] < 7, "no place for 'unknown'" in ended.err) == (
        True,
        True,
    )
    assert (load(tmp_path / "tuned").predict(frame).prediction - prices.y).abs().mean() < 8

    # Untaught, it still is the pretrained encoder.
    still = ["--set=lr=1e-12", *["--set=muon_lr=1e-12"] * (method == "masktab-plus")]
    masklab(*words, *still, "--set", "epochs=1")
    old, new = (
        load(each).model.members[0].model.network for each in (folder / method, tmp_path / "tuned")
    )
    name = {
        "masktab": "blocks.0.attention.qkv.weight",
        "masktab-plus": "layers.0.weight",
        "met": "autoencoder.encoder.0.attention.qkv.weight",
    }[method]
    assert old.get_parameter(name).allclose(new.get_parameter(name))
    wider = "d_cell=32" if method == "masktab-plus" else "d_token=32"
    assert "change the shape" in masklab(*words, "--set", wider).err
    assert "cannot be fine-tuned" in masklab("finetune", folder / "lightgbm", *words[2:]).err
