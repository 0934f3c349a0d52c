"""One feature's multi-class RBF SVM: its solvers, its probabilities, and the choice of C and gamma."""
