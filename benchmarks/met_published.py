"""The figures that MET's paper publishes, in percent, from its Tables 1, 2 and 6."""

# Its GBDT is one row. Ours is LightGBM.
METHODS = (
    *("mlp", "random-forest", "lightgbm", "rf-g", "met-r"),
    *("vime", "dacl", "subtab", "met-s", "met"),
)
_ROWS = {
    ("toy", "accuracy"): (68.65, 82.25, 88.4, 66.6, 73.48, 62.65, 74.65, 63.28, None, 96.7),
    ("toy", "auc"): (75.4, 90.16, 95.35, 73.62, 80.29, 71.19, 82.92, 73.52, None, 99.61),
    ("income", "accuracy"): (84.36, 85.88, 86.01, 85.59, 75.51, 82.23, 84.46, 84.43, None, 86.25),
    ("income", "auc"): (89.39, 91.53, 92.5, 90.09, 83.48, 87.37, 89.01, 88.95, None, 93.85),
    ("thyroid", "accuracy"): (50, 94.94, 96.44, 50, 57.42, 66.1, 60.03, 59.9, None, 98.1),
    ("thyroid", "auc"): (62.3, 99.62, 99.34, 52.65, 82.03, 94.87, 86.63, 88.93, None, 99.81),
    ("arrhythmia", "accuracy"): (59.7, 68.18, 69.79, 60.6, 51.67, 56.06, 57.81, 60.1, None, 81.25),
    ("arrhythmia", "auc"): (72.23, 90.63, 92.19, 74.02, 58.36, 67.03, 69.23, 69.97, None, 98.75),
    ("obesity", "accuracy"): (58.1, 65.99, 67.19, 58.39, 58.8, 59.23, 62.34, 67.48, None, 74.38),
    ("obesity", "auc"): (52.3, 64.36, 64.4, 54.45, 53.2, 57.27, 61.18, 64.92, None, 71.84),
    ("covtype", "accuracy"): (65.47, 71.37, 72.96, 71.57, 69.68, 62.8, 64.23, 42.36, 74.11, 76.71),
    ("fashion-mnist", "accuracy"): (
        *(87.62, 88.43, 88.71, 89.84, 88.84),
        *(80.36, 81.4, 87.59, 90.94, 91.68),
    ),
}
PUBLISHED = {key: dict(zip(METHODS, row, strict=True)) for key, row in _ROWS.items()}
