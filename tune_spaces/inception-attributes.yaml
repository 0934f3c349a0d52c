# The weight of the positive-congruent loss (the OCT paper's Eq. 7), and the learning rate.
job:
  model: inception-attributes
parameters:
  loss.congruence: {log_uniform: [0.001, 10]}
  train.learning_rate: {log_uniform: [5e-5, 2e-3]}
baseline:
  loss.congruence: 1
