"""The kernel generators. Each turns one step of a schedule into a function over a range of units of work."""
