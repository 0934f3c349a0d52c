# The OCT paper's Table 2: a classifier on pixels, on an autoencoder's latent, and on the dual-stream latent.
#   duoscope run oct-table-2 scans/
kind: compare
name: oct-table-2
seeds: [0, 1, 2]
variants:
  Classifier: {model: pixel}
  Single-stream: {model: single-stream}
  Dual-stream: {model: dual-stream}
