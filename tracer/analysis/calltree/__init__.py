"""Call trees, for `report -v`, `explain` and `--follow`."""
