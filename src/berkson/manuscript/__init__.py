"""Tables for a manuscript: what goes in them, and the files that they are pasted from."""
