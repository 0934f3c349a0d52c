# What `tune` searches when no space is named. The first trial is the default recipe, with nothing set.
job:
  recheck: 0
  deadline: true
parameters:
  network.encoder: {grid: [mobilenetv3_large_100.ra_in1k, resnet18.a1_in1k]}
  network.height: {choice: [160, 224]}  # the width follows it
  train.learning_rate: {log_uniform: [5e-4, 2e-3]}
  train.augment_strength: {uniform: [0.2, 1]}
