"""The terminal side of the commands that trace a process."""
