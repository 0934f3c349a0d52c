# The default network: a small pretrained encoder, fine-tuned.
#   duoscope run oct scans/ --name retina
kind: train
name: oct
model: finetuned
