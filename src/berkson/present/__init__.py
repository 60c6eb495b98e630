"""Results as plain records, and their renderings: terminal text, HTML, JSON and data frames."""
