"""What users load: a pipeline or a network, answering in one set of shapes."""
