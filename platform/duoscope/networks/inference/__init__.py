"""Running a trained network: predictions, stage statistics and heat maps."""
