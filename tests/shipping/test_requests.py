import json

import pytest

from masklab import load
from masklab.shipping.requests import Question, Refusal


@pytest.fixture
def ask(loans):
    model = load(loans[2] / "lightgbm")

    def run(sent, absent_as_gaps=False):
        body = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
        question = Question(model, body, absent_as_gaps=absent_as_gaps)
        return json.loads(
            json.dumps(question.answer(model.model.predict(question.rows)), allow_nan=False)
        )

    return run


def test_rows_score_as_in_a_frame_however_they_are_wrapped(loans, ask):
    rows = loans[1][:4]
    records, wanted = (
        rows.to_dict("records"),
        load(loans[2] / "lightgbm").predict(rows).to_dict("records"),
    )
    assert ask(records) == ask({"rows": records}) == {"predictions": wanted, "warnings": []}
    assert ask(records[0])["predictions"] == wanted[:1]
    assert ask([{"amount": 1e999, "noise": 1}], absent_as_gaps=True)["warnings"][0].startswith(
        "Absent"
    )


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"amount": "much"}, "'amount' holds 'much'"),
        ({"amount": [1]}, "'amount' holds lists"),
        ({"loan": {"a": 1}}, "'loan' holds lists"),
        ({"opened": 3}, "learned it as dates"),
        ({"colour": "\ud800"}, "cannot be read"),
    ],
)
def test_a_bad_value_is_named(loans, ask, change, told):
    first, second = loans[1][:2].to_dict("records")
    with pytest.raises(Refusal, match=told) as refusal:
        ask([first, second | change])
    assert refusal.value.status == 422


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"", 400),
        (b"\xff", 400),
        (b"[" * 10**5, 400),
        ([], 422),
        ([[1]], 422),
        ([{}] * 10_001, 413),
    ],
    ids=range(6),
)
def test_a_body_without_rows_or_with_too_many_is_refused(ask, sent, status):
    with pytest.raises(Refusal) as refusal:
        ask(sent)
    assert refusal.value.status == status
