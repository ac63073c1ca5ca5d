about: How much is lost when cells or whole columns go missing at test time?
analysis: outage
variants:
  xgboost: {method: xgboost}
  lightgbm: {method: lightgbm}
  masktab: {method: masktab}
outages:
  cells: [0.1, 0.3, 0.5]
  top: [1, 3]
