"""Experiments on tabular data: masked models against boosted trees, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

    from masklab.estimators import MaskLabClassifier, MaskLabRegressor, MetTransformer
    from masklab.notebook import compare
    from masklab.shipping.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["MaskLabClassifier", "MaskLabRegressor", "MetTransformer", "compare", "load"]


def load(folder: "str | Path", *, device: str = "cpu") -> "Predictor":
    """A model folder, ready to `predict`, `explain`, and for masked models `impute` and `embed`."""
    from masklab.shipping.predictor import Predictor

    return Predictor.load(folder, device=device)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imported on use, so that the command line starts at once."""
        if name not in __all__:
            raise AttributeError(f"module 'masklab' has no attribute {name!r}")
        return getattr(
            import_module(f"masklab.{'notebook' if name == 'compare' else 'estimators'}"), name
        )
