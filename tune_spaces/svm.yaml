# C and gamma of each feature's RBF SVM. `build` searches this space.
parameters:
  svm.C: {grid: [0.5, 2, 8, 32, 128]}
  # In units of 1 / the mean squared distance between training rows.
  svm.gamma: {grid: [0.25, 0.5, 1, 2, 4]}
