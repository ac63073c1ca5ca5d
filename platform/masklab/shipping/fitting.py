"""One fit in this process, on rows in memory and with no store, for estimators and fine-tuning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import torch

from masklab.config import digest
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows, TuningData
from masklab.data.samples import MAX_SAMPLE_ROWS
from masklab.data.schema import Schema
from masklab.data.text import with_text
from masklab.data.usual import Usual
from masklab.errors import ConfigError, DataError
from masklab.methods.base import Method
from masklab.methods.masktab import MaskTab
from masklab.methods.masktab_pretraining import adapted, check_shareable
from masklab.methods.neural import NeuralMethod, NeuralModel
from masklab.runs.blend import Blend
from masklab.runs.bundle import Bundle
from masklab.runs.environment import environment
from masklab.runs.spec import RunSpec
from masklab.shipping.card import HOLDS_ROWS, Card, usual_limits
from masklab.shipping.folders import replacing
from masklab.shipping.predictor import Predictor
from masklab.shipping.pretrained import Pretrained
from masklab.storage import Location
from masklab.training.context import Context, Progress
from masklab.training.world import World

_ORIGIN = "It was pretrained on the training rows of"
_OF_PREPROCESSING = ("scaling", "min_count", "max_categories", "text_model")


@dataclass(frozen=True, kw_only=True)
class Fit:
    """`train` is shuffled, and both parts are typed as shards are."""

    schema: Schema
    train: pa.Table
    val: pa.Table | None  # None to learn without labels
    dataset: str  # for the card, as is the next
    split: str
    seed: int = 0
    device: str = "cpu"
    report: Callable[[Progress], None] = lambda _: None

    def anew(self, method: Method[Any]) -> Predictor:
        return self._run(method, self._preprocessor(method), None)

    def from_other_tables(self, pretrained: Pretrained, settings: Mapping[str, Any]) -> Predictor:
        """The table may have any columns, and gets scales and vocabularies of its own."""
        about = pretrained.about
        given = {MaskTab.setting_name(key, source="--set"): x for key, x in settings.items()}
        check_shareable(method := MaskTab.configure(about.settings | given))
        preprocessor = self._preprocessor(method)
        if preprocessor.fitted.text_revision != about.text_revision:
            raise ConfigError(
                f"{method.config.text_model!r} gives other word vectors than pretraining had. "
                "Name the same model, with --set text_model=FOLDER if it has moved."
            )
        with torch.random.fork_rng(devices=[]):
            start = NeuralModel(adapted(method, preprocessor, pretrained.weights))
        origin = f"{_ORIGIN} {', '.join(about.datasets)}."
        if self.dataset in about.datasets:
            origin += " On another split than that one, its validation score flatters."
        return self._run(method, preprocessor, start, origin)

    def from_pretrained(self, pretrained: Predictor, settings: Mapping[str, Any]) -> Predictor:
        """It keeps the pretrained scales and vocabularies, which the weights depend on."""
        bundle = encoder_of(pretrained)
        kind, old = type(bundle.method), bundle.preprocessor
        given = {kind.setting_name(key, source="--set"): value for key, value in settings.items()}
        if fixed := [key for key in given if key in _OF_PREPROCESSING]:
            raise ConfigError(f"{fixed[0]} is settled by the pretrained model. Leave it out.")
        own = Preprocessor.fit(self.schema, lambda: [self.train], old.fitted.encoding).fitted
        kept = old.fitted.model_dump(include={"vocabularies", "text_revision"})
        preprocessor = replace(old, fitted=own.model_copy(update=kept))
        assert isinstance(bundle.model, NeuralModel)
        method, card = kind.configure(bundle.spec.config | given), pretrained.card
        origin = [note for note in (card.limits if card else ()) if note.startswith(_ORIGIN)]
        return self._run(method, preprocessor, bundle.model, *origin)

    def _preprocessor(self, method: Method[Any]) -> Preprocessor:
        encoding = method.encoding()
        preprocessor = Preprocessor.fit(self.schema, lambda: [self.train], encoding)
        return with_text(preprocessor, encoding.text_model) if encoding.text_model else preprocessor

    def _run(
        self,
        method: Method[Any],
        preprocessor: Preprocessor,
        start: NeuralModel | None,
        *notes: str,
    ) -> Predictor:
        world = World(device=torch.device(self.device))
        context = Context(
            seed=self.seed, world=world, threads=torch.get_num_threads(), report=self.report
        )
        data, scores = self._data(method, preprocessor), {}
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to reset
            if self.val is None:
                assert isinstance(method, NeuralMethod)
                model: Any = method.pretrain(data, context)
            else:
                if start and isinstance(method, NeuralMethod):
                    model, outcome = method.fine_tune(start.network, data, context)
                else:
                    model, outcome = method.fit(data, context)
                scores = {"validation": outcome.validation.score(self.schema)}
        config = method.config.model_dump(mode="json")
        spec = RunSpec(
            run_id=digest([method.name, config, self.seed]),
            fingerprint="",
            split=self.split,
            method=method.name,
            method_version=method.version,
            config=config,
            seed=self.seed,
        )
        limits = ["No test rows were scored.", *notes, *usual_limits(self.schema)]
        card = Card(
            name=f"{method.name}, fine-tuned" if start else method.name,
            method=method.name,
            dataset=self.dataset,
            split=self.split,
            rows={"train": len(self.train), "val": len(self.val or ())},
            settings=config,
            scores=scores,
            limits=[HOLDS_ROWS] * method.keeps_training_rows + limits,
            environment=environment(world),
            usual=Usual.of(self.schema, self.train[:MAX_SAMPLE_ROWS]),
        )
        bundle = Bundle(spec, method, preprocessor, model, is_encoder=self.val is None)
        return Predictor(Blend(spec, [bundle]), card)

    def _data(self, method: Method[Any], preprocessor: Preprocessor) -> TuningData:
        n_labelled = max(2, round(method.config.label_fraction * len(self.train)))
        train = self.train[: min(n_labelled, method.max_rows or n_labelled)]
        val, is_cut = train[:1] if self.val is None else self.val, len(train) < len(self.train)
        pooled = (
            self.train.drop_columns(self.schema.target)
            if is_cut and method.uses_unlabelled
            else None
        )
        return TuningData(
            preprocessor=preprocessor,
            train=MemoryRows(preprocessor.transform(train)),
            val=MemoryRows(preprocessor.transform(val)),
            n_train=len(train),
            n_val=len(val),
            unlabelled=None if pooled is None else MemoryRows(preprocessor.transform(pooled)),
            n_unlabelled=len(pooled or ()),
        )


def encoder_of(pretrained: Predictor) -> Bundle:
    bundle, *others = pretrained.model.members
    if others or not getattr(bundle.method, "task_parts", None):
        raise ConfigError(
            f"{pretrained.model.spec.method} cannot be fine-tuned. Use a masked model, such as met."
        )
    return bundle


def with_new_target(pretrained: Schema, new: Schema) -> Schema:
    """The pretrained model's features, for the task of `new`."""
    if new.target in pretrained.features:
        raise DataError(
            f"The target {new.target!r} is one of the pretrained model's own columns, so it would "
            "give itself away. Pretrain without it."
        )
    old, own = pretrained.parsing, new.parsing
    made = old.model_dump(include={"dates", "calendar"}) | {
        "missing": tuple(dict.fromkeys(old.missing + own.missing)),
        "not_missing": tuple(dict.fromkeys(old.not_missing + own.not_missing)),
        "date_order": own.date_order or old.date_order,
        "latest_year": own.latest_year or old.latest_year,
    }
    features = pretrained.model_dump(include={"numeric", "categorical"})
    return new.model_copy(update=features | {"parsing": own.model_copy(update=made)})


def save(predictor: Predictor, folder: Location) -> None:
    """One that `Fit` has made."""
    card, (bundle,) = predictor.exported_card("Saving"), predictor.model.members
    with replacing(folder) as draft:
        bundle.save(draft, card.environment)
        card.write(draft, predictor.schema)
