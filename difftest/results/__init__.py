"""The words for results, and the errors, that all layers share."""
