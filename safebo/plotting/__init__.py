"""Figures. This is the only part of safebo that imports matplotlib."""
