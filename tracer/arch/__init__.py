"""Everything that depends on the processor, behind one interface."""
