"""What was known before each row, of its entities and of the table as a whole."""
