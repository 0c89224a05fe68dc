"""The kinds of column, and the `Encoder` that turns a table into features with them."""
