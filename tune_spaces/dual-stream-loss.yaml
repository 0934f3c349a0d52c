# The weights of the cross-reconstruction and latent losses (the OCT paper's Eq. 4).
job:
  model: dual-stream
parameters:
  loss.cross: {log_uniform: [0.1, 10]}
  loss.latent: {log_uniform: [0.001, 300]}
baseline:
  loss.cross: 1
  loss.latent: 0.005
