"""Ways to run tile IR. Back ends know neither each other nor the front end."""
