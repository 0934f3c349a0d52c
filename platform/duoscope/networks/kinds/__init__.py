"""One file a kind of network, or a family of them. `duoscope.config.network_kinds` names them."""
