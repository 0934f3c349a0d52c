# The OCT paper's Table 4: the dual-stream classifier's regularisation.
#   duoscope run oct-table-4 scans/
kind: compare
name: oct-table-4
model: dual-stream
seeds: [0, 1, 2]
variants:
  No regularisation: {network: {dropout: 0, batch_norm: false}}
  Dropout: {network: {batch_norm: false}}
  Batch normalisation: {network: {dropout: 0}}
  Both: {}
