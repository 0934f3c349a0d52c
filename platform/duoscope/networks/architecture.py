"""What is known of a network without torch: its settings, and the layout of its weights."""

from dataclasses import dataclass

from duoscope.storage.model_format import Arrays

#: With a timm encoder, the decoder rebuilds the scan at this size: a pooled embedding holds no more than that.
_COARSE = 32


@dataclass(frozen=True)
class Architecture:
    """All that shapes a network; see `NetworkSettings`. It is stored with the weights."""

    model: str
    classes: int
    attributes: int
    encoder: str | None
    height: int
    width: int
    colour: bool
    clear_borders: bool
    hidden: int
    latent: int
    dropout: float
    batch_norm: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return 3 if self.colour else 1, self.height, self.width

    @property
    def rebuilt_shape(self) -> tuple[int, int, int]:
        return (self.shape[0], _COARSE, _COARSE) if self.encoder else self.shape

    @property
    def has_autoencoder(self) -> bool:
        from duoscope.networks.models import network_kind

        return network_kind(self.model).has_autoencoder


def head_layers(weights: Arrays) -> list[str]:
    """The names of the head's linear layers, first to last."""
    names = (key.rpartition(".")[0] for key, value in weights.items() if key.startswith("head.") and value.ndim == 2)
    return sorted(names, key=lambda name: [part.zfill(4) for part in name.split(".")])  # head.2 is before head.10
