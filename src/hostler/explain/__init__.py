"""Answers to "why?", from the state and the recorded decisions. It only reads."""
