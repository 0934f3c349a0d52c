# The default build: the paper's features and a small pretrained encoder.
#   duoscope run retrieval figures.csv --name figures
kind: build
name: retrieval
features: default
