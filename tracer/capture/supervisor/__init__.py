"""The process that owns every probe and enforces the budget."""
