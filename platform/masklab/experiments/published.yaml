# Published test scores, on the very splits that masklab reads. They are shown, and never ranked.
# Those of TabReD and its successors are the means over seeds of their authors' result files.
# MaskTab's Table 2 repeats TabReD's figures for ten methods, which stand here once.
- source: MaskTab, Table 2
  columns: &tabred
    [homesite/auc, ecom/auc, homecredit/auc, sberbank/rmse, cooking/rmse,
     delivery/rmse, maps/rmse, weather/rmse]
  rows:
    Trompt: [0.9546, 0.5792, 0.8381, 0.2596, 0.4834, 0.5563, 0.1652, 1.5722]
    TabNet: [0.9531, 0.5855, 0.7701, 0.2828, 0.4813, 0.5567, 0.1651, 1.5877]
    TransTab: [0.9564, 0.5868, 0.8498, null, null, null, null, null]
    CM2: [0.9560, 0.5890, 0.8392, 0.2287, 0.4838, 0.5569, 0.1638, 1.5339]
    MaskTab: [0.9635, 0.6016, 0.8660, 0.2337, 0.4806, 0.5495, 0.1618, 1.4883]
- source: TabReD (arXiv 2406.19380)
  columns: *tabred
  rows:
    XGBoost: [0.9601, 0.5763, 0.8670, 0.2419, 0.4823, 0.5468, 0.1616, 1.4671]
    LightGBM: [0.9603, 0.5758, 0.8664, 0.2468, 0.4826, 0.5468, 0.1618, 1.4625]
    CatBoost: [0.9606, 0.5596, 0.8621, 0.2482, 0.4823, 0.5465, 0.1619, 1.4688]
    Random forest: [0.9570, 0.5764, 0.8269, 0.2641, 0.4884, 0.5958, 0.1653, 1.5838]
    Linear: [0.9290, 0.5659, 0.8171, 0.2509, 0.4882, 0.5577, 0.1707, 1.7680]
    MLP: [0.9500, 0.6015, 0.8545, 0.2508, 0.4820, 0.5504, 0.1622, 1.5470]
    SNN: [0.9492, 0.5996, 0.8551, 0.2858, 0.4838, 0.5544, 0.1651, 1.5649]
    DCNv2: [0.9392, 0.5955, 0.8466, 0.2770, 0.4842, 0.5532, 0.1672, 1.5782]
    ResNet: [0.9469, 0.5998, 0.8493, 0.2743, 0.4825, 0.5527, 0.1625, 1.5021]
    MLP-PLR: [0.9621, 0.5957, 0.8568, 0.2438, 0.4812, 0.5527, 0.1616, 1.5177]
    FT-Transformer: [0.9622, 0.5775, 0.8571, 0.2440, 0.4820, 0.5542, 0.1625, 1.5104]
    Trompt: [0.9588, 0.5803, 0.8355, 0.2509, 0.4809, 0.5519, 0.1624, 1.5187]
    TabR: [0.9487, 0.5943, 0.8501, 0.2820, 0.4828, 0.5514, 0.1639, 1.4666]
    TabR-causal: [0.9522, 0.5850, 0.8484, 0.2851, 0.4825, 0.5541, 0.1637, 1.4622]
- source: TabM (arXiv 2410.24210)
  columns: *tabred
  rows:
    TabM: [0.9640, 0.5941, 0.8599, 0.2439, 0.4804, 0.5494, 0.1612, 1.4722]
    TabM with embeddings: [0.9622, 0.5903, 0.8632, 0.2321, 0.4804, 0.5499, 0.1608, 1.4649]
- source: arXiv 2604.15297
  columns: *tabred
  rows:
    TabM with embeddings and Muon: [0.9647, 0.5963, 0.8645, 0.2317, 0.4806, 0.5486, 0.1612, 1.4635]
- source: TabPack (arXiv 2607.05380)
  columns: *tabred
  rows:
    TabPack with embeddings: [0.9644, 0.5989, 0.8615, 0.2302, 0.4792, 0.5477, 0.1605, 1.4430]
# Its other datasets are split by lot, so their test rows are not ours.
- source: MET, Tables 1 and 2
  columns:
    [fashion-mnist/accuracy, cifar10/accuracy, mnist/accuracy, covtype/accuracy, income/accuracy,
     income/auc]
  rows:
    MLP: [0.8762, 0.1650, 0.9695, 0.6547, 0.8436, 0.8939]
    Random forest: [0.8843, 0.4273, 0.9762, 0.7137, 0.8588, 0.9153]
    GBDT: [0.8871, 0.4570, 1.0000, 0.7296, 0.8601, 0.9250]
    RF-G: [0.8984, 0.2932, 0.9765, 0.7157, 0.8559, 0.9009]
    MET-R: [0.8884, 0.2894, 0.9744, 0.6968, 0.7551, 0.8348]
    VIME: [0.8036, 0.3400, 0.9577, 0.6280, 0.8223, 0.8737]
    DACL+: [0.8140, 0.3970, 0.9140, 0.6423, 0.8446, 0.8901]
    SubTab: [0.8759, 0.3934, 0.9831, 0.4236, 0.8443, 0.8895]
    MET-S: [0.9094, 0.4800, 0.9901, 0.7411, null, null]
    MET: [0.9168, 0.4782, 0.9919, 0.7671, 0.8625, 0.9385]
