"""One small reader per corpus layout, all giving the same table of utterances."""
