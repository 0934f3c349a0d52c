"""Running a trained or pretrained network: its weights, its backend, stage statistics and heat maps."""
