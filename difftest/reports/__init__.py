"""What commands print, and the pages of `difftest report`."""
