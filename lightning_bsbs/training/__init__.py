"""All that runs inside a Lightning Trainer."""
