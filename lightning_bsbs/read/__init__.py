"""Files, folders, frames and arrays in; a `Table` of raw cells out."""
