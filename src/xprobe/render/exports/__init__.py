"""`export`: a capture in another format, a module each."""
