"""The model file's format: its records, their conversion, and the migration of format 1."""

NAME = "berkson-model"
VERSION = 2
