"""Facts about an ELF file, whichever process maps it."""
