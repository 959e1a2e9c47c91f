"""Inputs as row blocks, safe outputs and saved models."""
