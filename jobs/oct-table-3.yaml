# The OCT paper's Table 3: what attributes add to a pretrained Inception V3.
#   duoscope run oct-table-3 scans/
kind: compare
name: oct-table-3
seeds: [0, 1, 2]
variants:
  Inception V3: {model: inception}
  With attributes: {model: inception-attributes}
