"""Compiles the BPF programs and loads them into the kernel."""
