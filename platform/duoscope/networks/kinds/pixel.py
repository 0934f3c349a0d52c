"""The OCT paper's baseline: two linear layers on the flattened scan."""

import math

from torch import nn

from duoscope.networks.architecture import Architecture
from duoscope.networks.models import NetworkKind, hidden_layer


class Pixel(NetworkKind):
    takes_encoder = False

    def build(self, architecture: Architecture) -> tuple[nn.Sequential, nn.Sequential]:
        encoder = nn.Sequential(nn.Flatten(), *hidden_layer(math.prod(architecture.shape), architecture))
        return encoder, nn.Sequential(nn.Linear(architecture.hidden, architecture.classes))
