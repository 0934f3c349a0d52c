# The default fusion's settings, for your own judged topics. The shipped settings are the baseline.
#   duoscope tune figures.csv --name figures --space fusion --topics topics.csv --qrels qrels.txt
job:
  kind: build
parameters:
  fusion.image: {log_uniform: [0.02, 3]}
  fusion.classes: {log_uniform: [0.02, 3]}
  fusion.meaning: {log_uniform: [0.05, 5]}
  fusion.depiction: {log_uniform: [0.02, 3]}
  fusion.related: {uniform: [0, 1]}
  fusion.k1: {log_uniform: [0.3, 3]}
  fusion.b: {uniform: [0, 1]}
