"""From whatever users bring to rows that a network can take. Each kind of input has one `Encoder`."""
