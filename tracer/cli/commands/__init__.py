"""The subcommands of `tracer`, one module each."""
