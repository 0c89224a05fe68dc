"""Splitting, encoding and resampling the rows of a fit, and knowing them again later."""
