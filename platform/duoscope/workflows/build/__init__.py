"""The jobs that make a pipeline: `build` and `index`."""
