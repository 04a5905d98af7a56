"""Edits that keep the parts of a case consistent. The reducer and the generator of siblings share them."""
