"""The kinds of network by name. Another package adds one with a `duoscope.networks` entry point.

The list is here, below the classes that it names, so that a job is checked as it is read.
"""

from typing import Annotated

from pydantic import AfterValidator, Field

from duoscope.config.plugins import Registry

NETWORKS = Registry(
    "network",
    "duoscope.networks",
    {
        "finetuned": "duoscope.networks.kinds.finetuned:Finetuned",
        "pixel": "duoscope.networks.kinds.pixel:Pixel",
        "single-stream": "duoscope.networks.kinds.streams:SingleStream",
        "dual-stream": "duoscope.networks.kinds.streams:DualStream",
        "inception": "duoscope.networks.kinds.inception:Inception",
        "inception-attributes": "duoscope.networks.kinds.inception:InceptionAttributes",
    },
)


def _known(name: str) -> str:
    if name not in NETWORKS:
        raise ValueError(NETWORKS.unknown(name))
    return name


NetworkName = Annotated[
    str, AfterValidator(_known), Field(json_schema_extra=lambda schema: schema.update(enum=list(NETWORKS)))
]
