# The retrieval paper's six features, with its Tables 1-4 in the report. It needs no pretrained weights.
#   duoscope run retrieval-paper figures.csv --set topics=topics.csv --set qrels=qrels.txt
kind: build
name: retrieval-paper
features: paper
combiner: mlr
svm:
  folds: 10
