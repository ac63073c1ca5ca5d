"""Mean word embeddings of column names and categories (MaskTab, eq. 1-2). Driver only."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from masklab.data.preprocessing import Preprocessor
from masklab.errors import ConfigError, first_line

HASH = "hash"  # in place of a model: a fixed random vector for each string, with no meaning
_WORD_TABLES = ("word_embeddings.weight", "embed_tokens.weight", "wte.weight", "shared.weight")

Embed = Callable[[list[str]], np.ndarray]


def with_text(preprocessor: Preprocessor, text_model: str) -> Preprocessor:
    embed, revision = load_text_model(text_model)
    names = list(preprocessor.schema.features)
    categories = [word for words in preprocessor.fitted.vocabularies for word in words]
    vectors = embed(names + categories)
    return replace(
        preprocessor,
        fitted=preprocessor.fitted.model_copy(update={"text_revision": revision}),
        arrays=preprocessor.arrays
        | {"names": vectors[: len(names)], "categories": vectors[len(names) :]},
    )


@cache
def load_text_model(name: str) -> tuple[Embed, str]:
    """A function that embeds strings, and a digest of the table that it reads."""
    if name == HASH:
        return _hash_vectors, HASH
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        try:  # a cached model needs no network
            return _load(name, local_files_only=True)
        except (OSError, ValueError):
            return _load(name, local_files_only=False)
    except Exception as error:  # the hub's client raises many kinds
        raise ConfigError(
            f"Cannot load the text model {name!r}: {first_line(error)} Check the name and the "
            f"network, or pass --set text_model=FOLDER, or --set text_model={HASH} to do without."
        ) from error


def _load(name: str, *, local_files_only: bool) -> tuple[Embed, str]:
    from transformers import AutoTokenizer

    table = _word_table(name, local_files_only)
    tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=local_files_only)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise OSError("it has no tokenizer files.")

    def embed(texts: list[str]) -> np.ndarray:
        pieces = tokenizer(texts, add_special_tokens=False)["input_ids"]
        blank = np.zeros(table.shape[1], dtype=np.float32)
        return np.stack([table[ids].mean(axis=0) if ids else blank for ids in pieces])

    return embed, hashlib.sha256(table.tobytes()).hexdigest()[:16]


def _word_table(name: str, local_files_only: bool) -> np.ndarray:
    """Read the one tensor that is needed; build the whole model only if its files are unusual."""
    from safetensors import safe_open
    from transformers.utils import cached_file

    file = cached_file(
        name,
        "model.safetensors",
        local_files_only=local_files_only,
        _raise_exceptions_for_missing_entries=False,
    )
    if file and Path(file).is_file():
        with safe_open(file, framework="pt") as weights:
            for key in weights.keys():  # noqa: SIM118 (not a dict)
                if key.endswith(_WORD_TABLES):
                    return np.asarray(weights.get_tensor(key).float().numpy())
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name, local_files_only=local_files_only)
    return np.asarray(model.get_input_embeddings().weight.detach().float().numpy())


def _hash_vectors(texts: list[str]) -> np.ndarray:
    seeds = (int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) for text in texts)
    return np.stack([np.random.default_rng(seed).standard_normal(64, np.float32) for seed in seeds])
