"""The parts of agents.py."""
