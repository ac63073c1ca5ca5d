about: What is lost without the three most important columns?
variants:
  masktab-plus: {method: masktab-plus}
  xgboost: {method: xgboost}
  lightgbm: {method: lightgbm}
  catboost: {method: catboost}
  masked lightgbm: {method: lightgbm, simulated_gaps: 0.15}
analysis: outage
outages: {cells: [], top: [3]}
