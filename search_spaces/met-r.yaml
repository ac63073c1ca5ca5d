# MET's space, less all that concerns pretraining.
extends: met-s
space: {mask_ratio: 0.7, lr: 1.0e-4, n_decoder_blocks: 1, pretrain_epochs: 0}
