"""The built-in datasets by name, apart from their readers, so that listing them loads none."""

from dataclasses import dataclass

from masklab.metrics import Task

OBESITY_FOLDS = 10


@dataclass(frozen=True)
class Published:
    long_name: str
    task: Task
    rows: tuple[int, int, int]  # of the default split's parts
    n_columns: int
    competition: bool  # whether Kaggle wants its rules accepted first


TABRED = {
    "homecredit": Published("homecredit-default", "binary", (267_645, 58_018, 56_001), 696, True),
    "homesite": Published("homesite-insurance", "binary", (224_320, 20_138, 16_295), 299, True),
    "ecom": Published("ecom-offers", "binary", (109_341, 24_261, 26_455), 119, True),
    "sberbank": Published("sberbank-housing", "regression", (18_847, 4_827, 4_647), 392, True),
    "cooking": Published("cooking-time", "regression", (227_087, 51_251, 41_648), 192, False),
    "delivery": Published("delivery-eta", "regression", (279_415, 34_174, 36_927), 223, False),
    "maps": Published("maps-routing", "regression", (160_019, 59_975, 59_951), 986, False),
    "weather": Published("weather", "regression", (340_596, 42_359, 40_840), 103, False),
}

BUILT_IN = {
    "adult": "UCI Adult census income, shipped with masklab",
    "toy": "MET's synthetic chain of ten columns",
    **{name: f"TabReD {published.long_name}" for name, published in TABRED.items()},
    "criteo": "Criteo's display advertising clicks, 45.8 million rows",
    "mnist": "MNIST digits as permuted pixels",
    "fashion-mnist": "Fashion-MNIST as permuted pixels",
    "cifar10": "CIFAR-10 as permuted pixels",
    "covtype": "UCI forest cover types in 12 columns",
    "income": "UCI Adult's complete rows, as MET uses them",
    "obesity": f"Obesity from gut species, in {OBESITY_FOLDS} folds",
    "arrhythmia": "UCI Arrhythmia, outliers against inliers",
    "thyroid": "UCI Thyroid, outliers against inliers",
}
