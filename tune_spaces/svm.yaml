# C and gamma of each feature's RBF SVM. `build` searches this space from coarse to fine, and past its edges
# where the best setting lies on one.
job:
  kind: build
parameters:
  svm.C: {log_uniform: [0.5, 32]}
  # In units of 1 / the mean squared distance between training rows.
  svm.gamma: {log_uniform: [0.25, 4]}
