"""The only code that touches BPF."""
