"""Tests of independence: of two variables, of several, and given others."""
