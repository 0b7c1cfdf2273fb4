"""Paddle inference models of both generations, read without Paddle."""
