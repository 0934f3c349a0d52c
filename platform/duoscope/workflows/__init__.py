"""The jobs, each a short function over the layers below."""
