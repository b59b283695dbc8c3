"""What every layer uses: errors, the base of options and results, compiling, and matching rows to students."""
