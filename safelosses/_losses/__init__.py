"""One module for each family of losses: its maths, its functions and its classes."""
