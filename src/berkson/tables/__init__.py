"""From files and frames to design matrices."""
