"""The boosted trees' settings."""

import math
from typing import ClassVar

from pydantic import Field

from masklab.methods.settings import MethodConfig


class RoundsConfig(MethodConfig):
    stage: ClassVar[str] = "boosting"

    min_count: int = Field(
        2, ge=1, description="Training rows that a category needs for its own code"
    )
    rounds: int = Field(4000, ge=1, description="Cap on boosting rounds")

    @property
    def rounds_of_patience(self) -> float:
        return math.inf

    @property
    def n_copies(self) -> int:
        """Of each training row."""
        return 1


class TreeConfig(RoundsConfig):
    patience: int = Field(100, ge=1, description="Rounds without a new best before stopping")
    min_rounds: int = Field(1, ge=1, description="That are kept, whatever their scores")
    lr: float = Field(0.05, gt=0, le=1, description="Shrinkage of each tree")

    @property
    def rounds_of_patience(self) -> float:
        return self.patience


class GapsConfig(TreeConfig):
    """Not CatBoost's: a row's copies would leak its label through the target statistics."""

    simulated_gaps: float = Field(
        0.0, ge=0, le=0.5, description="Mean share of cells that a copy with gaps loses"
    )
    gap_prob: float = Field(0.33, gt=0, le=1, description="Chance that a copy loses cells")
    gap_copies: int = Field(4, ge=1, le=32, description="Of each row, each with gaps of its own")

    @property
    def n_copies(self) -> int:
        return self.gap_copies if self.simulated_gaps else 1


class XGBoostConfig(GapsConfig):
    max_depth: int = Field(6, ge=1, le=30, description="Of a tree")
    min_child_weight: float = Field(1.0, ge=0, description="Least hessian in a leaf")
    subsample: float = Field(1.0, gt=0, le=1, description="Share of rows for each tree")
    colsample_bytree: float = Field(1.0, gt=0, le=1, description="Share of columns for each tree")
    reg_lambda: float = Field(1.0, ge=0, description="L2 penalty on leaves")
    reg_alpha: float = Field(0.0, ge=0, description="L1 penalty on leaves")
    gamma: float = Field(0.0, ge=0, description="Least gain of a split")
    max_bin: int = Field(256, ge=2, description="Histogram bins per column")
    max_cat_to_onehot: int = Field(
        4, ge=1, description="Below this, split off one category at a time"
    )


class LightGBMConfig(GapsConfig):
    num_leaves: int = Field(31, ge=2, le=131_072, description="Of a tree")
    min_data_in_leaf: int = Field(20, ge=1, description="Least rows in a leaf")
    min_sum_hessian_in_leaf: float = Field(1e-3, ge=0, description="Least hessian in a leaf")
    bagging_fraction: float = Field(1.0, gt=0, le=1, description="Share of rows for each tree")
    feature_fraction: float = Field(1.0, gt=0, le=1, description="Share of columns for each tree")
    lambda_l2: float = Field(0.0, ge=0, description="L2 penalty on leaves")
    lambda_l1: float = Field(0.0, ge=0, description="L1 penalty on leaves")
    max_bin: int = Field(255, ge=2, description="Histogram bins per column")
    cat_smooth: float = Field(10.0, ge=0, description="Smoothing of small categories")
    min_data_per_group: int = Field(100, ge=1, description="Least rows in a group of categories")
    max_cat_to_onehot: int = Field(
        4, ge=1, description="Up to this, split off one category at a time"
    )


class CatBoostConfig(TreeConfig):
    depth: int = Field(6, ge=1, le=16, description="Of a tree")
    l2_leaf_reg: float = Field(3.0, ge=0, description="L2 penalty on leaves")
    random_strength: float = Field(1.0, ge=0, description="Noise in the score of a split")
    bagging_temperature: float = Field(1.0, ge=0, description="Spread of the rows' random weights")
    rsm: float = Field(1.0, gt=0, le=1, description="Share of columns for each split")
    leaf_estimation_iterations: int = Field(1, ge=1, description="Newton steps for a leaf's value")
    border_count: int = Field(254, ge=1, le=65_535, description="Histogram bins per column")
    one_hot_max_size: int = Field(2, ge=1, le=255, description="Above this, use target statistics")
    max_ctr_complexity: int = Field(4, ge=1, le=8, description="Columns in one target statistic")
    max_rows: int | None = Field(None, ge=1, description="Cap on training rows, to fit one machine")
