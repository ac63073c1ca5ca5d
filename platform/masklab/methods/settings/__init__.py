"""The main methods' settings, apart from their code, so that listing them loads no library."""

from pydantic import Field

from masklab.config import Settings


class MethodConfig(Settings):
    min_count: int = Field(
        3, ge=1, description="Training rows that a category needs for its own code"
    )
    max_categories: int = Field(10_000, ge=1, description="Codes per column; the commonest win")
    label_fraction: float = Field(
        1.0, gt=0, le=1, description="Share of training rows that keep their label"
    )


class EnsembleConfig(Settings):
    members: str | None = Field(None, description="The sweeps to choose from, as A,B,...; else all")
    steps: int = Field(40, ge=1, le=1000, description="Of greedy selection, with replacement")
    calibrate: bool = Field(False, description="Fit its probabilities to the validation rows")
