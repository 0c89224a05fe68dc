"""The trained model and its scores. Nothing here imports Lightning."""
