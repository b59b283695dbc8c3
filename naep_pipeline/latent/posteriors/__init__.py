"""Ways of integrating over θ: exactly on a grid, or by each student's approximate moments; and draws."""
