"""The second kind of target: a set of labels for each row."""
