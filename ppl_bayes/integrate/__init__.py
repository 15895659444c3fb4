"""Turns a log density into weighted nodes and their accuracy. Nothing here knows of models."""
