"""Turns a graph of primitives into fused regions and a schedule, as plain data that back ends share."""
