# The paper's dual-stream autoencoder, with a pretrained image encoder in place of its two linear layers.
#   duoscope run oct-dual-stream scans/
kind: train
name: oct-dual-stream
model: dual-stream
network:
  encoder: mobilenetv3_large_100.ra_in1k
