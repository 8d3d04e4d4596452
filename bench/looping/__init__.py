"""The parts of agents.py and sharing.py."""
