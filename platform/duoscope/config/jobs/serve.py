"""The settings of a server, from `duoscope serve`, a job file or a Ray Serve config."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from duoscope.config.settings import Settings


class ReplicaSettings(Settings):
    model: str
    """`NAME` and `NAME@alias` are followed as they move."""
    threshold: PositiveFloat | None = None
    replicas: int | None = Field(None, ge=1)
    """So many, or at least so many with `max_replicas`. With neither, from one up to one a CPU, and at most 8."""
    max_replicas: int | None = Field(None, ge=1)
    cpus: PositiveFloat | None = None
    """A replica's share of the cluster. By default, an even share of what it has now."""
    gpus: float | None = Field(None, ge=0, le=1)
    queue: int = Field(64, ge=1, le=4096)
    """How many requests a replica takes on before it answers 503."""

    @model_validator(mode="after")
    def _a_range(self) -> Self:
        if self.replicas and self.max_replicas and self.max_replicas < self.replicas:
            raise ValueError("max_replicas is less than replicas")
        return self


class ServeJob(ReplicaSettings):
    kind: Literal["serve"] = "serve"
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
