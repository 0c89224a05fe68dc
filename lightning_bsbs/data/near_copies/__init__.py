"""Keeping several shots of one object, or texts from one template, on one side of every split."""
