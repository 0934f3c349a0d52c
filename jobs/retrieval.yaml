# The default build: a small pretrained encoder and the captions.
#   duoscope run retrieval figures.csv --name figures
kind: build
name: retrieval
features: default
