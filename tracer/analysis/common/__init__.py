"""Queries and result types that several analyses use."""
