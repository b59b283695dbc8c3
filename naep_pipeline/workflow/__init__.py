"""A whole run: checking a spec, its stages in order, a series of years, and verifying it."""
