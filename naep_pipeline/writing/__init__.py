"""How every command writes: whole files or none, one writer at a time, and users' text as text."""
