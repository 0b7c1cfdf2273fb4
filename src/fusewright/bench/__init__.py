"""Side-by-side timing of Fusewright and its peers. The entry point is `comparison.compare_engines`.

Every timed process imports this package, so it imports nothing that would count against an engine.
"""
