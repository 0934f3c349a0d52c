"""One file a kind of network, or a family of them. `duoscope.schema.networks` names them."""
