# The dual-stream classifier's dropout and batch normalisation (the OCT paper's Table 4).
job:
  model: dual-stream
  prune: false  # the settings act only after the autoencoder, where no rung is
parameters:
  network.dropout: {grid: [0, 0.2, 0.5]}
  network.batch_norm: {grid: [false, true]}
baseline:
  network.dropout: 0.2
  network.batch_norm: true
