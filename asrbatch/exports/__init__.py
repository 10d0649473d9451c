"""Other toolkits' files, made from a finished OUT."""
