"""MET's settings for each of its datasets (its Tables 7 and 8)."""

from typing import Any

_TABLE_7 = (
    "d_token",
    "d_hidden",
    "n_heads",
    "n_encoder_blocks",
    "n_decoder_blocks",
    "lr",
    "mask_ratio",
)
_TABLE_8 = ("adv_steps", "epsilon", "adv_lr")
_ROWS: dict[str, tuple[float, ...]] = {
    "fashion-mnist": (64, 64, 1, 6, 1, 1e-5, 0.7, 2, 2, 1e-2),
    "cifar10": (100, 64, 2, 3, 3, 1e-4, 0.7, 3, 14, 1e-2),
    "mnist": (64, 64, 1, 6, 1, 1e-4, 0.7, 2, 12, 1e-2),
    "covtype": (100, 64, 1, 1, 1, 1e-4, 0.5, 5, 4, 1e-1),
    "obesity": (64, 100, 3, 6, 3, 1e-5, 0.7, 5, 3, 1e-3),
    "income": (64, 64, 1, 3, 6, 1e-3, 0.8, 1, 6, 1e-1),
    "criteo": (64, 100, 1, 6, 6, 1e-4, 0.5),  # Table 8 leaves Criteo out
    "arrhythmia": (64, 64, 1, 1, 1, 1e-3, 0.3, 1, 12, 1e-2),
    "thyroid": (100, 128, 2, 3, 6, 1e-3, 0.8, 2, 2, 1e-3),
}

PRESETS: dict[str, dict[str, Any]] = {
    name: dict(zip(_TABLE_7 + _TABLE_8, row, strict=False)) for name, row in _ROWS.items()
}
PRESETS["adult"] = PRESETS["income"]  # the same table, with its incomplete rows
# Ours: the paper gives no settings for its toy task.
PRESETS["toy"] = {
    "n_encoder_blocks": 1,
    "dropout": 0.0,
    "lr": 1e-3,
    "decay": "cosine",
    "mask_ratio": 0.5,
    "adv_lr": 0.1,
    "epochs": 30,
    "patience": 30,
}
