"""What is known of a network without torch: its settings, and the layout of its weights."""

from dataclasses import dataclass

from duoscope.storage.model_format import Arrays

#: With a timm encoder, the decoder rebuilds the scan at this size: a pooled embedding holds no more than that.
_REBUILT_SIDE = 32
#: The stored names of the auxiliary modules' weights begin with this.
AUXILIARY_PREFIX = "aids."


@dataclass(frozen=True)
class Architecture:
    """All that shapes a network and its input. It is stored with the weights. See `NetworkSettings`."""

    #: The name of its `NetworkKind`.
    model: str
    #: How many classes there are, and how many attributes.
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
    #: Networks in stored formats 1 and 2 lack this key, and all of them standardise.
    standardise: bool = True

    @property
    def shape(self) -> tuple[int, int, int]:
        """The channels, height and width of one input."""
        channels = 3 if self.colour else 1
        return channels, self.height, self.width

    @property
    def rebuilt_shape(self) -> tuple[int, int, int]:
        """The channels, height and width of what an autoencoder's decoder puts out."""
        return (self.shape[0], _REBUILT_SIDE, _REBUILT_SIDE) if self.encoder else self.shape


def head_layers(weights: Arrays) -> list[str]:
    """The names of the head's linear layers, first to last."""
    names = [key.rpartition(".")[0] for key, value in weights.items() if key.startswith("head.") and value.ndim == 2]
    # Padded, so that head.2 sorts before head.10.
    return sorted(names, key=lambda name: [part.zfill(4) for part in name.split(".")])
