"""A pretrained timm network with a new last layer."""

from torch import nn

from duoscope.networks.architecture import Architecture
from duoscope.networks.models import Backbone, NetworkKind


class Finetuned(NetworkKind):
    default_encoder = "mobilenetv3_large_100.ra_in1k"

    def build(self, architecture: Architecture) -> tuple[nn.Sequential, nn.Sequential]:
        assert architecture.encoder
        backbone = Backbone(architecture.encoder)
        last = nn.Linear(backbone.outputs, architecture.classes)
        nn.init.zeros_(last.weight)  # a random head's first gradients would undo the pretraining
        return nn.Sequential(backbone), nn.Sequential(nn.Dropout(architecture.dropout), last)
