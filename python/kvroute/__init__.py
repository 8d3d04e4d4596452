"""Carries the kvroute program. It has no Python interface."""
