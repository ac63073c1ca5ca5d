about: Which is best with no tuning?
variants:
  masktab-plus: {method: masktab-plus}
  xgboost: {method: xgboost}
  lightgbm: {method: lightgbm}
  catboost: {method: catboost}
