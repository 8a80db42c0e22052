"""Tests of independence, and the null distributions that they share."""
