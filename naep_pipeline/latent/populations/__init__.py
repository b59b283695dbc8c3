"""Distributions of θ: by group on a grid, or a latent regression."""
