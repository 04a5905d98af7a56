"""Changes to a case that keep it whole, for reducing it and for making its siblings."""
